import { send } from "../api.js";
import { $ } from "../dom.js";
import { showError } from "../fields.js";

const form = $("form");

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    await send("POST", "/sign-in", { headers: { Authorization: `Bearer ${encodeURIComponent($("#key").value.trim())}` } });
    // The server never sees a hash, but the browser has carried it here.
    location.replace(form.dataset.destination + location.hash);
  } catch (error) {
    showError(form, "key", error.message);
  }
});
