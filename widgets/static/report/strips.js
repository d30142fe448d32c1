// The minimap and the headings of the panes, which are recorded at one size and stretched to the page's.

/** Text and dots keep their size. */
export function stretched({ width, height, shapes }, [toWidth, toHeight = height]) {
  const [across, down] = [toWidth / width, toHeight / height];
  const stretch = (shape) => {
    if (shape.points) return { ...shape, points: shape.points.map(([x, y]) => [x * across, y * down]) };
    if (!shape.box) return { ...shape, x: shape.x * across, width: shape.width * Math.max(across, 0.8) };
    const [x, y, wide, high] = shape.box;
    const size = shape.radius && wide === high ? [wide, high] : [wide * across, high * down];
    return { ...shape, box: [(x + wide / 2) * across - size[0] / 2, (y + high / 2) * down - size[1] / 2, ...size] };
  };
  return { clip: [0, 0, toWidth, 1e5], shapes: shapes.map(stretch) };
}

/** Over a whole graph, the window lies at the `seen` heights of the picture, and `hits` are marked. */
export function minimapLayer({ scene, landmarks }, size, seen, hits) {
  if (!landmarks.length) return stretched(scene, size);
  const onStrip = (y) => interpolate(y, ...landmarks);
  const [top, bottom] = seen.map(onStrip);
  const placed = (shape) =>
    [shape.fill, shape.stroke].includes("accent")
      ? { ...shape, box: [shape.box[0], top - 2, shape.box[2], bottom - top + 6] }
      : shape;
  const marks = [...new Set(hits.map((y) => Math.round(onStrip(y))))].map((y) => ({
    box: [scene.width / 2, y - 2, 8, 8],
    fill: "hit",
    radius: 1,
  }));
  return stretched({ ...scene, shapes: [...scene.shapes.map(placed), ...marks] }, size);
}

/** The height in the picture that a share of the strip's stands for. */
export function heightAt({ scene, landmarks }, share) {
  return interpolate(share * scene.height, landmarks[1], landmarks[0]);
}

function interpolate(value, from, to) {
  const next = from.findIndex((each) => each > value);
  if (next <= 0) return to.at(next);
  return to[next - 1] + ((to[next] - to[next - 1]) * (value - from[next - 1])) / (from[next] - from[next - 1]);
}
