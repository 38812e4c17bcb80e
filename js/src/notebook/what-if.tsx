/** The What if menu. Each choice traces the same call again; the model is left as it is. */
import { Menu, type MenuItem } from "../index";
import type { Props } from "./bench";

const DEVICES = ["cuda:0", "cuda:1", "mps", "cpu"];
const DTYPES = ["float16", "bfloat16", "float32", "float64"];
const SWITCHES = [
  ["backward", "Backward", "record the gradients too"],
  ["values", "Values", "min, max, NaNs and infs"],
  ["profile", "Profile", "time, memory and FLOPs"],
  ["keep_going", "Keep going", "repair mismatches, and list them all"],
] as const;

/** torch calls its first GPU both "cuda" and "cuda:0". */
const plain = (value = "") => value.replace(/:0$/, "");

export function WhatIfMenu({ bench }: Props) {
  const { options } = bench.state.value;
  const oneOf = (option: string, values: string[]): MenuItem[] =>
    [...new Set([...values, options[option]].map(plain))].filter(Boolean).map((value) => {
      const checked = plain(options[option]) === value;
      return {
        label: value,
        checked,
        run: () => bench.retrace({ [option]: checked ? null : value }),
      };
    });
  const items = (): MenuItem[] => [
    { label: "Moved to (simulated)", heading: true },
    ...oneOf("device", DEVICES),
    { label: "Cast to", heading: true, separator: true },
    ...oneOf("dtype", DTYPES),
    { label: "Trace with", heading: true, separator: true },
    ...SWITCHES.map(([option, label, hint]) => ({
      label,
      hint,
      checked: option in options,
      run: () => bench.retrace({ [option]: !(option in options) }),
    })),
    {
      label: "Free axes",
      hint: options.dynamic ?? "any batch size in passes and exports",
      checked: "dynamic" in options,
      run: () => bench.retrace({ dynamic: "dynamic" in options ? null : "batch" }),
    },
    {
      label: "Trace again",
      hint: "with the model as it is now",
      separator: true,
      run: () => bench.retrace({}),
    },
  ];
  const supposed = [plain(options.device), options.dtype].filter(Boolean).join(", ");
  return <Menu label={supposed ? `What if: ${supposed}` : "What if"} items={items} />;
}
