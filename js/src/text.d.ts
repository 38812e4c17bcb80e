// See the as-text plugin in build.mjs.
declare module "*.css" {
  const text: string;
  export default text;
}

declare module "*?text" {
  const text: string;
  export default text;
}
