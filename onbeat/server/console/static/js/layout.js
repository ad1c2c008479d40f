// Places the steps of a graph in ranks, so that every edge points forward and few cross.

const MOST_BENDS = 2000;
const BEND_BREADTH = 0.3;

/** Each node gets a `rank` along the flow and an `offset` across it, in node breadths. An edge is a list of places. */
export function layOut(steps) {
  const nodes = new Map(steps.map((step) => [step.id, { step, rank: 0, breadth: 1, before: [], after: [] }]));
  const pairs = [...nodes.values()].flatMap((to) => to.step.needs.map((need) => [nodes.get(need), to]));
  assignRanks([...nodes.values()], pairs);

  // A long edge gets a bend in each rank that it crosses, which keeps a lane clear for it.
  const hasBends = pairs.reduce((sum, [from, to]) => sum + to.rank - from.rank - 1, 0) <= MOST_BENDS;
  const edges = pairs.map(([from, to]) => {
    const length = hasBends ? to.rank - from.rank - 1 : 0;
    const bend = (_, index) => ({ rank: from.rank + 1 + index, breadth: BEND_BREADTH, before: [], after: [] });
    return [from, ...Array.from({ length }, bend), to];
  });
  const ranks = [];
  for (const place of new Set([...nodes.values(), ...edges.flat()])) (ranks[place.rank] ??= []).push(place);
  for (const edge of edges) {
    edge.slice(1).forEach((place, index) => {
      place.before.push(edge[index]);
      edge[index].after.push(place);
    });
  }

  ranks.forEach((rank) => align(rank, "before"));
  ranks.toReversed().forEach((rank) => align(rank, "after"));
  ranks.forEach((rank) => align(rank, "before"));

  const places = ranks.flat();
  const least = places.reduce((low, place) => Math.min(low, place.offset - place.breadth / 2), Infinity);
  places.forEach((place) => (place.offset -= least));
  const breadth = places.reduce((high, place) => Math.max(high, place.offset + place.breadth / 2), 0);
  return { nodes: [...nodes.values()], edges, ranks: ranks.length, breadth };
}

function assignRanks(nodes, pairs) {
  const followers = new Map(nodes.map((node) => [node, []]));
  pairs.forEach(([from, to]) => followers.get(from).push(to));
  const unmet = new Map(nodes.map((node) => [node, node.step.needs.length]));
  const ready = nodes.filter((node) => !unmet.get(node));
  for (const node of ready) {
    for (const next of followers.get(node)) {
      next.rank = Math.max(next.rank, node.rank + 1);
      unmet.set(next, unmet.get(next) - 1);
      if (!unmet.get(next)) ready.push(next);
    }
  }
}

/** Move each place as near to the middle of its neighbours on one side as the others in its rank allow. */
function align(rank, side) {
  for (const place of rank) {
    const neighbours = place[side];
    place.wish = neighbours.length ? neighbours.reduce((sum, { offset }) => sum + offset, 0) / neighbours.length : (place.offset ?? 0);
  }
  rank.sort((one, other) => one.wish - other.wish);

  // Places that would overlap join in a block, which starts at the mean of what they wish for.
  const blocks = [];
  for (const { wish, breadth } of rank) {
    let block = { count: 1, breadth, start: wish - breadth / 2 };
    while (blocks.length && blocks.at(-1).start + blocks.at(-1).breadth > block.start) {
      const earlier = blocks.pop(), count = earlier.count + block.count;
      const start = (earlier.start * earlier.count + (block.start - earlier.breadth) * block.count) / count;
      block = { count, breadth: earlier.breadth + block.breadth, start };
    }
    blocks.push(block);
  }
  let index = 0;
  for (let { count, start } of blocks) {
    for (const place of rank.slice(index, (index += count))) {
      place.offset = start + place.breadth / 2;
      start += place.breadth;
    }
  }
}
