// A picture that can be zoomed and panned, with points that a person places and moves by mouse, touch or keyboard.

const MAX_ZOOM = 8;
const LOUPE = { radius: 60, zoom: 3 };
const ARROW_KEYS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const CLICK_SLACK_PX = 6; // a press that moves further than this is a pan

class Surface {
  points = []; // in the frame's pixels
  wanted = 0; // how many points are to be placed in all; 0 when none are
  dragged = null; // the index of the point under the pointer

  #scene = null; // an image, its `box` in the frame, the frame's size and the outlines
  #view = null; // the frame's point at the centre, and the zoom
  #cursor = null; // where the keyboard would place the next point
  #listeners;

  // `onMove` is called as the points move, `onChange` when a move ends, and `onPlaced` when all have been placed.
  constructor(listeners) {
    this.#listeners = listeners;
    this.canvas = Object.assign(element("canvas"), { role: "img" });
    this.blank = element("span.blank");
    this.legend = element("ul.legend");
    this.handles = [0, 1, 2, 3].map((index) => this.#handle(index));
    this.aim = this.#aim();
    this.root = element("div.surface", this.canvas, this.blank, this.legend, ...this.handles, this.aim);
    this.#followPointer();
    new ResizeObserver(() => this.draw()).observe(this.root);
  }

  // Shows a scene, or the reason why there is none. Unless told to keep the view, it zooms in on small calipers.
  show(scene, { reason = "", keepView = false } = {}) {
    this.#scene = scene;
    setText(this.blank, reason);
    const names = [...new Set(scene?.outlines.map(({ name }) => name))];
    this.legend.replaceChildren(
      ...names.map((name) => coloured(element("li", landmarkName(name)), landmarkColour(name))),
    );
    if (scene && !(keepView && this.#view)) {
      const [left, top, right, bottom] = scene.box;
      this.#view = { x: (left + right) / 2, y: (top + bottom) / 2, zoom: 1 };
      const span = this.points.length && lengthAlong("long_axis", this.points) * this.#scale;
      const zoom = span ? Math.min((0.55 * this.root.clientHeight) / span, 3) : 1;
      if (zoom > 1.4) this.#view = { ...middleOf(...this.points), zoom };
    }
    this.draw();
    if (this.wanted) this.aim.focus({ preventScroll: true });
  }

  get hasScene() {
    return Boolean(this.#scene);
  }

  setPoints(points) {
    Object.assign(this, { points, wanted: 0 });
    this.draw();
  }

  // Starts to take this many points, in place of the present ones.
  place(wanted) {
    Object.assign(this, { points: [], wanted });
    this.#cursor = null;
    this.draw();
    this.aim.focus({ preventScroll: true });
  }

  zoomBy(factor) {
    if (!this.#scene) return;
    if (this.#view.zoom === 1 && this.points.length > 1) Object.assign(this.#view, middleOf(...this.points));
    this.#view.zoom = clamped(this.#view.zoom * factor, 1, MAX_ZOOM);
    this.draw();
  }

  draw() {
    const { canvas, root } = this;
    const isReady = Boolean(this.#scene && root.clientWidth);
    this.blank.hidden = this.hasScene;
    this.aim.hidden = !isReady || !this.wanted;
    this.handles.forEach((handle, index) => (handle.hidden = !isReady || this.wanted > 0 || !this.points[index]));
    canvas.width = root.clientWidth * devicePixelRatio;
    canvas.height = root.clientHeight * devicePixelRatio;
    if (!isReady) return;

    this.#keepInView();
    root.classList.toggle("zoomed", this.#view.zoom > 1);
    root.classList.toggle("placing", this.wanted > 0);
    this.points.forEach((point, index) => this.#put(this.handles[index], point));
    this.#put(this.aim, this.#cursor ?? this.#view);
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    this.#paint(pen, { x: root.clientWidth / 2, y: root.clientHeight / 2 }, this.#view, this.#scale);
    if (this.dragged !== null) this.#paintLoupe(pen, this.points[this.dragged]);
  }

  // Screen pixels for each pixel of the frame.
  get #scale() {
    const [left, top, right, bottom] = this.#scene.box;
    return this.#view.zoom * Math.min(this.root.clientWidth / (right - left), this.root.clientHeight / (bottom - top));
  }

  #toScreen({ x, y }) {
    const { clientWidth, clientHeight } = this.root;
    return {
      x: clientWidth / 2 + (x - this.#view.x) * this.#scale,
      y: clientHeight / 2 + (y - this.#view.y) * this.#scale,
    };
  }

  // Returns a point that is moved by some of the screen's pixels, and stays inside the frame.
  #shifted({ x, y }, right, down) {
    const [width, height] = this.#scene.frameSize;
    return { x: clamped(x + right / this.#scale, 0, width), y: clamped(y + down / this.#scale, 0, height) };
  }

  // A handle that is out of view waits at the edge, where it can still be reached.
  #put(handle, point) {
    const { x, y } = this.#toScreen(point);
    handle.style.left = `${clamped(x, 0, this.root.clientWidth)}px`;
    handle.style.top = `${clamped(y, 0, this.root.clientHeight)}px`;
  }

  #keepInView() {
    const [left, top, right, bottom] = this.#scene.box;
    const within = (value, low, high, size) => {
      const margin = Math.min(size / this.#scale, high - low) / 2;
      return clamped(value, low + margin, high - margin);
    };
    this.#view.x = within(this.#view.x, left, right, this.root.clientWidth);
    this.#view.y = within(this.#view.y, top, bottom, this.root.clientHeight);
  }

  // Paints the scene so that the frame's point `centre` lies at the screen's point `at`.
  #paint(pen, at, centre, scale) {
    const {
      image,
      box: [left, top, right, bottom],
      outlines,
    } = this.#scene;
    pen.save();
    pen.transform(scale, 0, 0, scale, at.x - centre.x * scale, at.y - centre.y * scale);
    pen.imageSmoothingQuality = "high";
    pen.drawImage(image, left, top, right - left, bottom - top);
    Object.assign(pen, { lineWidth: 1.25 / scale, shadowColor: "#000", shadowBlur: 3 });
    for (const outline of outlines) drawOutline(pen, outline);
    pen.lineWidth = 1.5 / scale;
    // Drawing twice darkens the lines' shadow, so that they show on bright bone.
    for (let pass = 0; pass < 2; pass++) {
      pen.setLineDash([]);
      if (this.points.length === 4) drawEllipse(pen, this.points);
      drawCalipers(pen, [{ calipers: this.points }]);
    }
    pen.restore();
  }

  // Magnifies the point that is being dragged, in the upper corner further from it, since a finger hides it.
  #paintLoupe(pen, point) {
    const { radius, zoom } = LOUPE;
    const { clientWidth } = this.root;
    const at = { x: this.#toScreen(point).x > clientWidth / 2 ? radius + 6 : clientWidth - radius - 6, y: radius + 6 };
    const rim = new Path2D();
    rim.arc(at.x, at.y, radius, 0, 2 * Math.PI);
    pen.clip(rim);
    pen.fill(rim);
    this.#paint(pen, at, point, zoom * this.#scale);
    Object.assign(pen, { lineWidth: 3, strokeStyle: "#fff" }).stroke(rim);
  }

  // Calls `onMove` with the pointer's offset from where it was pressed, and `onEnd` with the last one.
  #track(target, pressed, onMove, onEnd) {
    const offset = (event) => [event.clientX - pressed.clientX, event.clientY - pressed.clientY];
    target.setPointerCapture(pressed.pointerId);
    target.onpointermove = (event) => event.pointerId === pressed.pointerId && onMove(...offset(event));
    target.onpointerup = target.onpointercancel = (event) => {
      if (event.pointerId !== pressed.pointerId) return;
      target.onpointermove = target.onpointerup = target.onpointercancel = null;
      onEnd(event.type === "pointerup" ? Math.hypot(...offset(event)) : null); // null if the browser took the touch
    };
  }

  #handle(index) {
    const handle = Object.assign(button("button.handle", null), {
      ariaLabel: `Caliper ${index + 1}. The arrow keys move it.`,
    });
    const move = (from, right, down) => {
      this.points = withPointAt(from, index, this.#shifted(from[index], right, down));
      this.draw();
      this.#listeners.onMove();
    };
    handle.onpointerdown = (event) => {
      if (event.button !== 0 || this.dragged !== null) return;
      const from = this.points;
      this.dragged = index;
      this.draw();
      this.#track(
        handle,
        event,
        (right, down) => move(from, right, down),
        (travel) => {
          this.dragged = null;
          this.setPoints(travel ? this.points : from);
          this.#listeners[travel ? "onChange" : "onMove"]();
        },
      );
    };
    onArrowKeys(handle, (right, down) => {
      move(this.points, right, down);
      this.#listeners.onChange(`caliper ${index}`);
    });
    return handle;
  }

  #aim() {
    const aim = button("button.aim", () => this.#add(this.#cursor ?? this.#shifted(this.#view, 0, 0)));
    aim.ariaLabel = "The next point. The arrow keys move it, and Enter places it.";
    onArrowKeys(aim, (right, down) => {
      this.#cursor = this.#shifted(this.#cursor ?? this.#view, right, down);
      this.draw();
    });
    return aim;
  }

  #add(point) {
    if (this.points.some((other) => distance(other, point) < 1)) return; // a double click is one point
    this.points = [...this.points, point];
    this.draw();
    this.#listeners[this.points.length < this.wanted ? "onMove" : "onPlaced"]();
  }

  // A drag pans the picture, and a click places a point.
  #followPointer() {
    let clicked = null;
    this.canvas.onmousedown = (event) => event.preventDefault(); // so that the focus stays in the editor
    this.canvas.onclick = () => this.wanted && clicked && this.#add(clicked);
    this.canvas.onpointerdown = (event) => {
      if (!this.#scene || event.button !== 0) return;
      const from = { ...this.#view };
      const { clientWidth, clientHeight } = this.root;
      const point = this.#shifted(from, event.offsetX - clientWidth / 2, event.offsetY - clientHeight / 2);
      const pan = (right, down) => {
        Object.assign(this.#view, this.#shifted(from, -right, -down));
        this.draw();
      };
      this.#track(this.canvas, event, pan, (travel) => {
        clicked = travel !== null && travel < CLICK_SLACK_PX ? point : null;
      });
    };
  }
}

// Calls `move` with one of the screen's pixels for each arrow key, or ten with Shift.
function onArrowKeys(target, move) {
  target.onkeydown = (event) => {
    if (!(event.key in ARROW_KEYS)) return;
    event.preventDefault();
    move(...ARROW_KEYS[event.key].map((step) => step * (event.shiftKey ? 10 : 1)));
  };
}

function drawEllipse(pen, [start, end, ...across]) {
  const { x, y } = middleOf(start, end);
  const slope = Math.atan2(end.y - start.y, end.x - start.x);
  pen.beginPath();
  pen.ellipse(x, y, distance(start, end) / 2, distance(...across) / 2, slope, 0, 2 * Math.PI);
  pen.strokeStyle = CALIPER_COLOUR;
  pen.stroke();
}
