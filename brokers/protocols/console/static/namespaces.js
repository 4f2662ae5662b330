// The choice among the namespaces that the caller may see.

import { go, here } from "./address.js";
import { get } from "./api.js";
import { h, setChildren } from "./dom.js";

export function namespacePicker(page, current, offerAll = false) {
  const change = () => go(page, { namespace: select.value, search: here().query.search });
  const select = h("select", { "aria-label": "Namespace", change });

  function offer(names) {
    const values = [...new Set([...(offerAll ? [""] : []), current, ...names])].sort();
    setChildren(select, values.map((value) => h("option", { value }, value || "All namespaces")));
    select.value = current;
  }

  offer([]);
  get("v1/namespaces").then(
    ({ namespaces }) => offer(namespaces.map((each) => each.name)),
    (error) => (select.title = `The other namespaces are not known: ${error.message}`),
  );
  return select;
}
