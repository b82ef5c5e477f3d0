
// One line: its image, its editable text and the marks on its doubtful words.

const DOUBTFUL_CONFIDENCE = 0.7;
const SEVERE_CONFIDENCE = 0.35;
const MIN_DISPLAY_HEIGHT = 56; // CSS pixels; a smaller image is enlarged

/** Returns the {start, end, isSevere} spans of the doubtful words of `prediction` that `text` still has. */
function findDoubtfulSpans(text, prediction) {
  const predicted = prediction.text.match(/\S+/g) ?? [];
  const current = [...text.matchAll(/\S+/g)];
  // lengths[i][j] is the length of the longest common subsequence of predicted[i:] and current[j:].
  const lengths = Array.from({ length: predicted.length + 1 }, () => new Uint16Array(current.length + 1));
  for (let i = predicted.length - 1; i >= 0; i--) {
    for (let j = current.length - 1; j >= 0; j--) {
      lengths[i][j] =
        predicted[i] === current[j][0] ? lengths[i + 1][j + 1] + 1 : Math.max(lengths[i + 1][j], lengths[i][j + 1]);
    }
  }
  const spans = [];
  for (let i = 0, j = 0; i < predicted.length && j < current.length; ) {
    if (predicted[i] === current[j][0]) {
      const [start, confidence] = [current[j].index, prediction.words[i]];
      if (confidence < DOUBTFUL_CONFIDENCE) {
        spans.push({ start, end: start + predicted[i].length, isSevere: confidence < SEVERE_CONFIDENCE });
      }
      i++, j++;
    } else if (lengths[i + 1][j] >= lengths[i][j + 1]) i++;
    else j++;
  }
  return spans;
}

class LineView {
  spans = [];
  element = null; // until `createElement` is called
  #location;
  #store;

  /** `line` is a line of `page` in a corrections file, with `size`, `brightness` and `existing_text`. */
  constructor(line, page, location, store) {
    [this.line, this.page, this.#location, this.#store] = [line, page, location, store];
  }

  createElement() {
    const [line, location] = [this.line, this.#location];
    this.element = document.getElementById("line").content.firstElementChild.cloneNode(true);
    const find = (selector) => this.element.querySelector(selector);
    [this.editor, this.checkbox] = [find("textarea"), find("input")];

    const scale = Math.max(1, Math.min(3, MIN_DISPLAY_HEIGHT / line.size[1]));
    const [width, height] = line.size.map((extent) => Math.round(extent * scale));
    Object.assign(find("img"), { width, height, alt: `Image of ${location}` });
    if (line.brightness > 1) find("img").style.filter = `brightness(${line.brightness})`;
    this.errorText = `${Math.round(100 * line.prediction.error_rate)}% expected errors`;
    find(".location").textContent = `${location} · ${this.errorText}`;
    find(".existing").textContent = `Use the file’s text: ${line.existing_text}`;
    find(".description").id = `description-${line.key}`;
    this.editor.setAttribute("aria-label", `Text of ${location}`);
    this.editor.setAttribute("aria-describedby", `description-${line.key}`);
    this.checkbox.setAttribute("aria-label", `Checked: ${location}`);
    this.render();
    return this.element;
  }

  get text() {
    return this.#store.getEdit(this.line.key)?.text ?? this.line.prediction.text;
  }

  get isChecked() {
    return this.#store.getEdit(this.line.key)?.checked ?? false;
  }

  get isUncheckedEdit() {
    const edit = this.#store.getEdit(this.line.key);
    return Boolean(edit && edit.text !== null && !edit.checked);
  }

  update(text, isChecked) {
    if (text === this.text && isChecked === this.isChecked && !this.isUncheckedEdit) return;
    this.#store.setEdit(this.line.key, isChecked || text !== this.line.prediction.text ? text : null, isChecked);
    this.render();
  }

  render() {
    if (!this.element) return;
    const { text, isChecked, line } = this;
    const find = (selector) => this.element.querySelector(selector);
    if (this.editor.value !== text) this.editor.value = text; // an assignment clears the undo history
    this.checkbox.checked = isChecked;
    this.element.classList.toggle("checked", isChecked);
    find(".state").textContent = this.isUncheckedEdit ? "Edited, not checked" : "";
    find(".revert").hidden = text === line.prediction.text;
    find(".existing").hidden = !line.existing_text || text === line.existing_text;

    this.spans = isChecked ? [] : findDoubtfulSpans(text, line.prediction);
    const [nodes, words] = [[], []];
    let offset = 0;
    for (const { start, end, isSevere } of this.spans) {
      const mark = document.createElement("mark");
      mark.className = isSevere ? "severe" : "";
      words.push((mark.textContent = text.slice(start, end)));
      nodes.push(text.slice(offset, start), mark);
      offset = end;
    }
    find(".backdrop").replaceChildren(...nodes, text.slice(offset));
    find(".description").textContent = isChecked
      ? "Checked"
      : `${this.errorText}${words.length ? `. Doubtful words: ${words.join(", ")}` : ""}`;
  }

  /** Selects the next (`step` 1) or previous (-1) marked word, and wraps around. */
  selectDoubtfulWord(step) {
    const { selectionStart, selectionEnd } = this.editor;
    const span =
      step > 0
        ? (this.spans.find(({ end }) => end > selectionEnd) ?? this.spans.at(0))
        : (this.spans.findLast(({ start }) => start < selectionStart) ?? this.spans.at(-1));
    if (span) this.editor.setSelectionRange(span.start, span.end);
  }

  /** Returns whether an arrow key leaves the line. In wrapped text, it first moves the caret to an end. */
  isCaretAtEdge(step) {
    const { clientHeight, selectionStart, selectionEnd, value } = this.editor;
    const isWrapped = clientHeight > 2 * parseFloat(getComputedStyle(this.editor).lineHeight);
    return !isWrapped || (step > 0 ? selectionStart === value.length : selectionEnd === 0);
  }

  loadImage() {
    const image = this.element.querySelector("img");
    if (!image.hasAttribute("src")) image.src = this.line.image;
  }

  focus() {
    this.loadImage();
    this.editor.focus({ preventScroll: true });
    this.element.scrollIntoView({ block: "center" });
  }
}
