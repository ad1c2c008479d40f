// Finds and adds steps in a workflow's text. It goes by indentation, and gives up on flow style.

/** The lines on which steps begin, and the last line of the last one, counted from 0. */
function outline(lines) {
  const head = lines.findIndex((line) => /^(steps|nodes):\s*(#.*)?$/.test(line));
  if (head < 0) return null;
  const isList = lines[head].startsWith("steps"), starts = [];
  let indent, last = head;
  for (let index = head + 1; index < lines.length; index++) {
    const [, spaces, first] = lines[index].match(/^( *)(\S?)/);
    // Inside a step, a line that looks like a comment may be the end of a block of text.
    if (!first || (first === "#" && !(spaces.length > indent?.length))) continue;
    if (!spaces && !(isList && first === "-")) break;
    indent ??= spaces;
    if (spaces === indent) starts.push(index);
    last = index;
  }
  return { isList, starts, last, indent: indent ?? "  " };
}

export function lineOfStep(text, steps, id) {
  const lines = text.split("\n"), found = outline(lines);
  const keyOf = (index) => lines[index].trim().replace(/^["']|["']?:.*/g, "");
  const start = found?.isList ? found.starts[steps.findIndex((step) => step.id === id)] : found?.starts.find((index) => keyOf(index) === id);
  return start === undefined ? null : start + 1;
}

/** What to type, and where, for a new last step that needs the step `after`. */
export function newStep(text, steps, after) {
  const lines = text.split("\n"), found = outline(lines);
  if (!found) return null;
  let number = steps.length + 1;
  while (text.includes(`step${number}`)) number++;
  const id = `step${number}`, needs = after ? [`  needs: [${after}]`] : [];
  const added = [found.isList ? `- id: ${id}` : `${id}:`, ...needs, `  run: echo ${id}`];
  return {
    id,
    position: lines.slice(0, found.last + 1).join("\n").length,
    text: added.map((line) => `\n${found.indent}${line}`).join(""),
  };
}
