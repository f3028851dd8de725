// The geometry of calipers. Two points are a length. Four are an ellipse: the ends of one axis, then of the other.

const distance = (one, other) => Math.hypot(one.x - other.x, one.y - other.y);
const middleOf = (one, other) => ({ x: (one.x + other.x) / 2, y: (one.y + other.y) / 2 });
const clamped = (value, low, high) => Math.min(Math.max(value, low), high);

// Returns the length in pixels that a measurement reads off its calipers.
function lengthAlong(along, points) {
  if (points.length === 2) return distance(...points);
  const axes = [distance(points[0], points[1]), distance(points[2], points[3])];
  if (along !== "perimeter") return Math[along === "long_axis" ? "max" : "min"](...axes);
  const [a, b] = axes.map((axis) => axis / 2);
  return Math.PI * (3 * (a + b) - Math.sqrt((3 * a + b) * (a + 3 * b))); // Ramanujan's formula
}

// Returns the ends of the axis that crosses another at right angles, in its middle. The first is on the side of `near`.
function crossAxis(start, end, length, near) {
  const middle = middleOf(start, end);
  const across = { x: (start.y - end.y) / distance(start, end), y: (end.x - start.x) / distance(start, end) };
  const offset = (near.x - middle.x) * across.x + (near.y - middle.y) * across.y;
  const half = length === null ? offset : ((Math.sign(offset) || 1) * length) / 2;
  return [half, -half].map((reach) => ({ x: middle.x + reach * across.x, y: middle.y + reach * across.y }));
}

// Returns the ellipse with these two ends of one axis, which reaches as far to the side as `edge`.
const ellipseThrough = (start, end, edge) => [start, end, ...crossAxis(start, end, null, edge)];

// Returns the calipers with one point moved. An ellipse's other axis keeps its length, and stays centred and square.
function withPointAt(points, index, point) {
  if (distance(point, points[index ^ 1]) < 1) return points; // an axis needs a direction
  const moved = points.with(index, point);
  if (points.length === 2) return moved;
  const [own, other] = index < 2 ? [0, 2] : [2, 0];
  const ends = crossAxis(moved[own], moved[own + 1], distance(points[other], points[other + 1]), points[other]);
  return moved.toSpliced(other, 2, ...ends);
}
