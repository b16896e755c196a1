// Painting the pairs on a plain canvas, which needs no WebGL and is quick without a graphics card.
//
// Where dots overlap, a pixel takes their mean colour and deepens with their number, so that the
// order of the rows cannot hide anything.

const UNSELECTED = d3.rgb("#d3d8dd");

export class Dots {
  #sums = new Float32Array(0); // For each pixel: red, green, blue, weight, and that of the unselected.

  constructor(canvas) {
    this.canvas = canvas;
  }

  /** `x` and `y` are scales from the scores to the canvas's own pixels. */
  paint({ map, mask }, { shades, palette }, x, y, pixelRatio) {
    const { width, height } = this.canvas;
    const { rows, xs, ys } = visible(map, x, y, width, height);
    const roomy = Math.sqrt((0.03 * width * height) / Math.max(1, rows.length));
    const disc = discOf(Math.min(4.5 * pixelRatio, Math.max(0.5, roomy)));
    if (this.#sums.length === 5 * width * height) this.#sums.fill(0);
    else this.#sums = new Float32Array(5 * width * height);
    const bold = discOf(Math.max(disc.radius, boldRadius(rows, mask) * pixelRatio));
    for (let place = 0; place < rows.length; place++) {
      const row = rows[place];
      const colour = mask[row] ? palette[shades[row]] : null;
      stamp(this.#sums, width, height, xs[place], ys[place], colour ? bold : disc, colour);
    }
    const image = new ImageData(width, height);
    blend(this.#sums, image.data, bold.radius < pixelRatio ? 0.3 : 0.7);
    this.canvas.getContext("2d").putImageData(image, 0, 0);
  }
}

function visible({ tm, gs }, x, y, width, height) {
  const [left, across, bottom, up] = [x(0), x(1) - x(0), y(0), y(1) - y(0)];
  const [rows, xs, ys] = [0, 1, 2].map(() => new Int32Array(tm.length));
  let count = 0;
  for (let row = 0; row < tm.length; row++) {
    const column = left + across * tm[row];
    const line = bottom + up * gs[row];
    if (column >= 0 && column < width && line >= 0 && line < height) {
      rows[count] = row;
      xs[count] = column;
      ys[count++] = line;
    }
  }
  return { rows: rows.subarray(0, count), xs, ys };
}

/** A few selected pairs must stand out among many. */
function boldRadius(rows, mask) {
  let count = 0;
  for (let place = 0; place < rows.length; place++) count += mask[rows[place]];
  return Math.min(3.5, 70 / Math.sqrt(count));
}

/** Each pixel of a dot, with the share of it that is covered. */
function discOf(radius) {
  const steps = d3.range(-Math.ceil(radius), Math.ceil(radius) + 1);
  const pixels = d3.cross(steps, steps, (dx, dy) => {
    return { dx, dy, cover: Math.min(1, radius + 0.5 - Math.hypot(dx, dy)) };
  });
  return { radius, pixels: pixels.filter(({ cover }) => cover > 0) };
}

function stamp(sums, width, height, column, line, { pixels }, colour) {
  for (let each = 0; each < pixels.length; each++) {
    const { dx, dy, cover } = pixels[each];
    if (column + dx < 0 || column + dx >= width || line + dy < 0 || line + dy >= height) continue;
    const at = 5 * ((line + dy) * width + column + dx);
    if (colour) {
      sums[at] += cover * colour.r;
      sums[at + 1] += cover * colour.g;
      sums[at + 2] += cover * colour.b;
      sums[at + 3] += cover;
    } else {
      sums[at + 4] += cover;
    }
  }
}

/** A lone dot has the opacity `faintest`, which rises with the logarithm of the count. */
function blend(sums, pixels, faintest) {
  let fullest = 1;
  for (let at = 3; at < sums.length; at += 5) fullest = Math.max(fullest, sums[at]);
  const slope = (1 - faintest) / Math.log(Math.max(3, fullest ** 0.7));
  for (let at = 0, out = 0; at < sums.length; at += 5, out += 4) {
    const weight = sums[at + 3];
    if (!weight && !sums[at + 4]) continue;
    const own = Math.min(1, weight < 1 ? faintest * weight : faintest + slope * Math.log(weight));
    const behind = (1 - own) * Math.min(1, 0.6 * sums[at + 4]);
    const [front, back] = [own / (own + behind) / (weight || 1), behind / (own + behind)];
    pixels[out] = front * sums[at] + back * UNSELECTED.r;
    pixels[out + 1] = front * sums[at + 1] + back * UNSELECTED.g;
    pixels[out + 2] = front * sums[at + 2] + back * UNSELECTED.b;
    pixels[out + 3] = 255 * (own + behind);
  }
}
