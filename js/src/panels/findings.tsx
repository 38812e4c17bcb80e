import type { Graph } from "../data/graph";
import type { PlacedFinding } from "../data/payload";
import { chooseFinding, reveal } from "../state/actions";
import { useStore } from "../state/store";
import { CopyButton } from "../ui/copy";
import { plural } from "../ui/format";
import { Icon } from "../ui/icon";
import { Buttons, Dotted, Facts, nodeName, Paged, Prose, SourceLines } from "./parts";

export function Findings({ graph }: { graph: Graph }) {
  const { findings, failure } = graph.data;
  // A finding at the failing op tells the failure, and carries its traceback.
  const explained = findings.some((finding) => tracebackOf(graph, finding));
  return (
    <>
      {failure && !explained && (
        <div class="tg-note tg-error">
          <b>{failure.type}</b>: {failure.message}
          <Traceback text={failure.traceback} />
        </div>
      )}
      {!failure && !findings.length && <p class="tg-empty">Nothing looks wrong in this run.</p>}
      <Paged
        items={findings.map((_, index) => index)}
        page={30}
        row={(index) => <Entry key={index} graph={graph} index={index} />}
      />
    </>
  );
}

function tracebackOf({ data: { failure } }: Graph, { traceback, node, severity }: PlacedFinding) {
  return traceback ?? (severity === "error" && node === failure?.node ? failure.traceback : null);
}

/** The fix if it is code, or else the one expression that its words quote. */
function codeOf({ fix, fixIsCode }: PlacedFinding): string | null {
  if (!fix || fixIsCode) return fix;
  const quoted = [...fix.matchAll(/`([^`\n]+)`/g)].filter(([, text]) => /[(=[]/.test(text));
  return quoted.length === 1 ? quoted[0][1] : null;
}

function Traceback({ text }: { text: string }) {
  return (
    <details class="tg-traceback">
      <summary>Traceback</summary>
      <pre class="tg-code">{text}</pre>
    </details>
  );
}

function Entry({ graph, index }: { graph: Graph; index: number }) {
  const store = useStore();
  const finding = graph.data.findings[index];
  const { severity, message, source, fix, cause, node, symptoms } = finding;
  const traceback = tracebackOf(graph, finding);
  const code = codeOf(finding);
  const chosen = store.finding.value === index;
  const actions = (chosen && store.options.findingActions?.(finding, index)) || [];
  // The finding stays chosen, so that its path stays lit.
  const end = (id: number | null) =>
    id !== null && (
      <button
        type="button"
        class="tg-link"
        onClick={() => {
          store.selected.value = id;
          void reveal(store, [id]);
        }}
      >
        <Dotted text={nodeName(graph, id)} />
      </button>
    );
  return (
    <div class={`tg-finding tg-${severity}`} data-chosen={chosen || undefined}>
      <button
        type="button"
        class="tg-finding-head"
        aria-expanded={chosen}
        onClick={() => chooseFinding(store, chosen ? null : index)}
      >
        <Icon name={severity} />
        <span>
          <span class="tg-finding-message">
            <Prose text={message} />
          </span>
          <span class="tg-finding-where">
            {severity} · {finding.rule}
            {source >= 0 && !chosen && ` · ${graph.data.sources[source][2]}`}
          </span>
        </span>
      </button>
      {chosen && (
        <div class="tg-finding-body">
          {source >= 0 && <SourceLines graph={graph} source={source} context={1} />}
          {fix && (
            <div class="tg-fix">
              <div class="tg-heading">Fix</div>
              {finding.fixIsCode ? (
                <pre class="tg-code">{fix}</pre>
              ) : (
                <p>
                  <Prose text={fix} />
                </p>
              )}
            </div>
          )}
          {(code || actions.length > 0) && (
            <div class="tg-row">
              {code && <CopyButton text={code} label="Copy fix" />}
              <Buttons items={actions} />
            </div>
          )}
          <Facts
            rows={[
              ["begins at", cause !== node && end(cause)],
              ["shows at", end(node)],
              ["and at", symptoms.length > 1 && plural(symptoms.length - 1, "other node")],
            ]}
          />
          {traceback && <Traceback text={traceback} />}
        </div>
      )}
    </div>
  );
}
