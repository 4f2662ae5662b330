// The subjects of a namespace's registry, and each version's schema.

import { here, remember } from "./address.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { choice, field } from "./fields.js";
import { indented, visible } from "./format.js";
import { listPlace, pageTurner, searchBox } from "./listing.js";
import { live } from "./live.js";
import { namespacePicker } from "./namespaces.js";
import { table } from "./table.js";
import { SCHEMA_TYPES } from "./values.js";
import { bar, card, heading, link, tile, tiles } from "./widgets.js";

export function schemasPage({ namespace }) {
  const list = live(() => get("console/data/subjects", { namespace, ...listPlace() }), render);

  function render(subjects) {
    const columns = {
      Subject: ({ name }) => link(name, "subject", { namespace, name }),
      Type: (subject) => SCHEMA_TYPES[subject.type],
      "Latest version#": (subject) => subject.version,
      "Schema id#": (subject) => subject.id,
      Compatibility: (subject) => subject.compatibility,
    };
    const nothing = listPlace().search || subjects.matches ? "No subject matches." : `${namespace} has no schemas yet.`;
    return h("div", {}, table(columns, subjects.rows, nothing), pageTurner(subjects, "subject", list.refresh));
  }

  const search = searchBox("Search subjects", list.refresh);
  return [bar(heading("Schemas"), namespacePicker("schemas", namespace), search), h("section.card", {}, list)];
}

export function subjectPage({ namespace, name = "" }) {
  const body = live(() => get("console/data/subject", { namespace, name, version: here().query.version }), render);

  function change({ target }) {
    remember({ version: target.value }, { step: true });
    body.refresh();
  }

  function render({ type, id, version, versions, compatibility, text, references }) {
    const picker = choice(Object.fromEntries(versions.map((each) => [each, each])), String(version), { change });
    const columns = {
      Name: (each) => visible(each.name),
      Subject: ({ subject, version }) => link(subject, "subject", { namespace, name: subject, version }),
      "Version#": (each) => each.version,
    };
    return [
      tiles(tile("Type", SCHEMA_TYPES[type]), tile("Schema id", id), tile("Compatibility", compatibility)),
      card("Schema", h("div.controls", {}, field("Version", picker)), h("pre.whole", {}, visible(type === "PROTOBUF" ? text : indented(text)))),
      references.length > 0 && card("References", null, table(columns, references)),
    ];
  }

  return [heading(link("Schemas", "schemas", { namespace }), name), body];
}
