// Shortens the labels of steps so that they can still be told apart.

import { labelOf } from "./steps.js";

const WORD = /(?:\p{Lu}?\p{Ll}{1,12}|\d{1,12}|.)[-_ ]?/gsu;
const MOST_WORDS = 40; // more never fit

/**
 * Returns a function that gives a step's label within `width` pixels, at a font's weight and size such as "550 13px".
 * It keeps the words at which the label parts from another, and of the rest as many as fit from the start.
 */
export function shortLabels(steps, width, font) {
  const tree = new Map(), pen = new OffscreenCanvas(1, 1).getContext("2d");
  const pathOf = (step) => {
    let branches = tree;
    return (labelOf(step).match(WORD) ?? []).map((word) => {
      const siblings = branches;
      branches = siblings.get(word) ?? siblings.set(word, new Map()).get(word);
      return { word, siblings };
    });
  };
  steps.forEach(pathOf);
  pen.font = `${font} ${getComputedStyle(document.body).fontFamily}`;
  const known = new Map();
  function shorten(step) {
    for (const text of spellings(pathOf(step))) if (pen.measureText(text).width <= width) return text;
    return "…";
  }
  return (step) => known.get(step) ?? known.set(step, shorten(step)).get(step);
}

const spell = (words) => words.join("").replace(/[-_ ]?\0+/g, "…");

/** How many of its first letters tell a word from its siblings. */
function lettersNeeded({ word, siblings }) {
  let count = 1;
  for (const other of siblings.keys()) {
    while (other !== word && count < word.length && other.startsWith(word.slice(0, count))) count++;
  }
  return count;
}

/** From the longest to the shortest. */
function* spellings(path) {
  const keeping = (leading) => path.map(({ word, siblings }, index) => (index < leading || siblings.size > 1 ? word : "\0"));
  for (let leading = Math.min(path.length, MOST_WORDS); leading >= 0; leading--) yield spell(keeping(leading));
  // Then the words that remain lose their ends, and at last the whole loses its middle.
  const needed = path.map(lettersNeeded);
  const cut = (word, count) => (word.length > count + 3 ? `${word.slice(0, count)}\0` : word);
  const cutTo = (count) => spell(keeping(0).map((word, index) => cut(word, Math.max(count, needed[index]))));
  for (let count = 8; count > 0; count--) yield cutTo(count);
  const letters = [...cutTo(1)];
  for (let kept = Math.min(letters.length, MOST_WORDS); kept > 2; kept--) {
    const head = Math.floor(kept / 3);
    yield [...letters.slice(0, head), "…", ...letters.slice(head - kept)].join("").replace(/…+/g, "…");
  }
}
