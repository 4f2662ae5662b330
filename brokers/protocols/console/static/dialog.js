// Every change is made in a dialog, which only a click or a key opens, and never an address.

import { h, setChildren } from "./dom.js";
import { visible } from "./format.js";
import { button, notice } from "./widgets.js";

export function announce(...news) {
  setChildren(document.querySelector("#news"), news.length > 0 && h("p.notice.good", {}, news));
}

export function closeDialogs() {
  for (const each of document.querySelectorAll("dialog")) each.remove();
}

/**
 * `plan` reads the fields, and gives `{ act, warning }`. With a warning, the user is asked first.
 * `act` makes the change, and gives the news of it. Without fields, the dialog is that question.
 */
export function changeDialog({ title, fields, verb, plan }) {
  const form = h("form.stack", { submit: (event) => (event.preventDefault(), attempt(review)) });
  const [question, problem] = [h("div.stack"), h("div")];
  const head = h("h2", {}, visible(title));
  const dialog = h("dialog.card", { "aria-label": title, close: () => dialog.remove() }, head, problem, form, question);
  const cancel = () => button("Cancel", () => dialog.close());
  let busy = false;

  async function attempt(step) {
    if (busy) return;
    dialog.ariaBusy = busy = true;
    setChildren(problem);
    try {
      await step();
    } catch (error) {
      // The dialog may have been closed meanwhile.
      setChildren(dialog.isConnected ? problem : document.querySelector("#news"), notice(`${title}: ${error.message}.`));
    } finally {
      dialog.ariaBusy = busy = false;
    }
  }

  async function review() {
    const { act, warning } = await plan();
    if (!dialog.isConnected) return;
    if (!warning) return finish(act);
    // The second click of a double click is no answer.
    const yes = button(verb, (event) => event.detail < 2 && attempt(() => finish(act)), { kind: "danger" });
    const no = fields ? button("Back", back) : cancel();
    form.hidden = true;
    setChildren(question, warning, h("div.controls.ends", {}, no, yes));
    no.focus();
  }

  function back() {
    setChildren(question);
    form.hidden = false;
    form.elements[0].focus();
  }

  async function finish(act) {
    const news = await act().catch((error) => {
      if (error.status < 500) throw error;
      throw new Error(`${error.message}. It may have been done all the same`);
    });
    dialog.close();
    announce(news);
  }

  if (fields) setChildren(form, fields, h("div.controls.ends", {}, cancel(), h("button.primary", {}, verb)));
  document.body.append(dialog);
  dialog.showModal();
  if (!fields) attempt(review);
}

export function confirmDialog(title, verb, warning, act) {
  changeDialog({ title, verb, plan: () => ({ act, warning: notice(warning, "warn") }) });
}
