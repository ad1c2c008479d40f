// Forms with `data-filters`, whose fields are the page's query.

import { $$, debounced } from "./dom.js";
import { refresh } from "./live.js";

function addressOf(form, changes = {}) {
  const kept = [...new FormData(form)].filter(([name]) => !(name in changes));
  const query = new URLSearchParams([...kept, ...Object.entries(changes)].filter(([, value]) => value)).toString();
  return location.pathname + (query && `?${query}`);
}

export function filterAsOneTypes(form) {
  const apply = () => refresh({ address: addressOf(form) });
  form.addEventListener("input", debounced(apply, 200));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    apply();
  });
  // A tab or a chip changes one filter. The others are as typed, which may be newer than its address.
  form.addEventListener("click", ({ target }) => {
    const link = target.closest("a[data-sets]"), name = link?.dataset.sets;
    if (link) link.href = addressOf(form, { [name]: new URLSearchParams(link.search).get(name) });
  });
  const wasEdited = $$("input", form).some(({ value, defaultValue }) => value !== defaultValue);
  if (wasEdited || $$("select", form).some(({ selectedIndex, selectedOptions: [option] }) => selectedIndex > 0 && !option.defaultSelected)) apply();
}
