// The records in the page, which widgets/report/recording.py lists.

const KEPT_RECORDS = 12;
const unpacked = new Map();

export function readRecord(name) {
  const record = unpacked.get(name) ?? unpack(document.getElementById(name).textContent);
  unpacked.delete(name);
  unpacked.set(name, record);
  if (unpacked.size > KEPT_RECORDS) unpacked.delete(unpacked.keys().next().value);
  return record;
}

function unpack(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length).map((_, at) => letters.charCodeAt(at));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}
