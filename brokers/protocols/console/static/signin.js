// Asking for a token.

import { keepToken } from "./api.js";
import { h } from "./dom.js";
import { notice } from "./widgets.js";

export function signInForm(problem, done) {
  const token = h("input", {
    type: "password",
    "aria-label": "Token",
    placeholder: "Token",
    autocomplete: "off",
    required: true,
    // A header can carry nothing else.
    pattern: "\\s*[!-~]{1,1000}\\s*",
    title: "A token is one word of ASCII characters.",
  });

  function submit(event) {
    event.preventDefault();
    keepToken(token.value.trim());
    done();
  }

  return h(
    "form.card.sign-in",
    { submit },
    h("h1", {}, "Sign in"),
    h("p.quiet", {}, "This cluster needs a token. It is kept until you sign out or close this tab."),
    problem && notice(`The token was refused: ${problem}.`),
    token,
    h("div", {}, h("button.primary", {}, "Sign in")),
  );
}
