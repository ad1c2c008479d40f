// Shortens the labels of steps so that they can still be told apart.

import { labelOf } from "./steps.js";

const WORD = /(?:\p{Lu}?\p{Ll}{1,12}|\d{1,12}|.)[-_ ]?/gsu;

/** By step id. It keeps the words at which a label parts from another, and of the rest as many as fit from the start. */
export function shortLabels(steps, most) {
  const tree = new Map();
  const paths = steps.map((step) => {
    let branches = tree;
    return (labelOf(step).match(WORD) ?? []).map((word) => {
      const siblings = branches;
      branches = siblings.get(word) ?? siblings.set(word, new Map()).get(word);
      return { word, siblings };
    });
  });
  return new Map(steps.map((step, index) => [step.id, shorten(paths[index], most)]));
}

function shorten(path, most) {
  const spell = (leading) =>
    path.map(({ word, siblings }, index) => (index < leading || siblings.size > 1 ? word : "\0")).join("").replace(/[-_ ]?\0+/g, "…");
  for (let leading = Math.min(path.length, most); leading >= 0; leading--) {
    if (spell(leading).length <= most) return spell(leading);
  }
  const telling = [...spell(0)], half = Math.floor(most / 3);
  return `${telling.slice(0, half).join("")}…${telling.slice(half + 1 - most).join("")}`.replace(/…+/g, "…");
}
