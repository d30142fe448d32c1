// The records in the page, unpacked. widgets/report/packing.py says how they are made.

const KEPT_RECORDS = 8;
const unpacked = new Map();

export function readRecord(name) {
  const record = unpacked.get(name) ?? inflate(document.getElementById(name).textContent);
  unpacked.delete(name);
  unpacked.set(name, record);
  if (unpacked.size > KEPT_RECORDS) unpacked.delete(unpacked.keys().next().value);
  return record;
}

export async function readItem(address) {
  const [name, at] = address.split("/");
  const { pieces, items } = await readRecord(name);
  return assembled(items[at], pieces);
}

function inflate(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length).map((_, at) => letters.charCodeAt(at));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

function assembled(value, pieces) {
  if (!value || typeof value !== "object") return value;
  if (value.packedHtml) return value.packedHtml.map((number) => pieces[number]).join("");
  if (value.packedShapes) return assembledShapes(value, pieces);
  if (value.packedNumbers) return summed(value);
  if (Array.isArray(value)) return value.map((each) => assembled(each, pieces));
  return Object.fromEntries(Object.entries(value).map(([name, each]) => [name, assembled(each, pieces)]));
}

export function summed({ packedNumbers }) {
  let sum = 0;
  return packedNumbers.map((difference) => (sum += difference));
}

function assembledShapes({ packedShapes: numbers, words }, pieces) {
  const shapes = [];
  for (let [at, word, x, y] = [0, 0, 0, 0]; at < numbers.length; at += 3) {
    const shape = { ...pieces[numbers[at]] };
    x += numbers[at + 1] / 10;
    y += numbers[at + 2] / 10;
    if (shape.box) shape.box = [x, y, shape.box[2], shape.box[3]];
    if (shape.type === "Path") shape.points = walked([x, y], shape.moves);
    if (shape.type === "Text") Object.assign(shape, { x, y, text: words[word++] });
    if (shape.type === "Region") Object.assign(shape, { argument: words[word++], tip: words[word++] });
    shapes.push(shape);
  }
  return shapes;
}

function walked(start, moves) {
  const points = [start];
  for (let at = 0; at < moves.length; at += 2) {
    const [x, y] = points.at(-1);
    points.push([x + moves[at] / 10, y + moves[at + 1] / 10]);
  }
  return points;
}
