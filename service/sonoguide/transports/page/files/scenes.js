// Loads what the editor's surface shows: the service's picture of a frame, or the whole screen.

// A scene loader serves one frame, and keeps its whole screen once it has it.
class SceneLoader {
  #surface;
  #screen = null;
  #loading = null;
  #shown = {};

  constructor(surface) {
    this.#surface = surface;
  }

  stop() {
    this.#loading?.abort();
  }

  async show(file, picture, { isWholeScreen, withOutlines, settings }) {
    const surface = this.#surface;
    if (!picture) return surface.show(null, { reason: "This file has no picture." });
    const outlines = withOutlines ? innerOutlines(picture) : [];
    const content = JSON.stringify([isWholeScreen || picture.preview.jpeg, outlines]);
    if (content === this.#shown.content) return;
    const keepView = isWholeScreen === this.#shown.isWholeScreen && surface.hasScene;
    this.#shown = { content, isWholeScreen };
    this.stop();
    const { signal } = (this.#loading = new AbortController());
    if (!keepView) surface.show(null, { reason: isWholeScreen ? "Loading the whole screen…" : "" });
    try {
      if (isWholeScreen) this.#screen ??= await wholeFrame(file, picture, settings, signal);
      const image = isWholeScreen ? this.#screen : await loadImage(jpegUrl(picture.preview));
      if (signal.aborted) return;
      const box = isWholeScreen ? [0, 0, ...picture.frame_size] : picture.preview.window;
      surface.canvas.ariaLabel = planeTitle(picture.label);
      surface.show({ image, box, frameSize: picture.frame_size, outlines }, { keepView });
    } catch (error) {
      if (!signal.aborted) surface.show(null, { reason: `No picture. ${inWords(error.message)}` });
    }
  }
}

// Returns the landmarks inside an anatomy. Its own outline would hide the edge that any calipers must lie on.
function innerOutlines({ outlines }) {
  const withCalipers = Object.values(ANATOMIES).filter(({ measurements }) => Object.keys(measurements).length);
  const outer = withCalipers.map(({ landmarks }) => landmarks[0]);
  return outlines.filter(({ name }) => !outer.includes(name));
}
