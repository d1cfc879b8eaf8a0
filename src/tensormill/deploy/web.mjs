// Runs a model that tensormill compiled to WebAssembly, in Node or in a browser.
//
//   const model = await load();
//   const { logits } = model.run({ image: { data: new Float32Array(…), shape: [1, 3, 8, 8] } });
//   console.log(logits.shape, logits.data);

const { file, prefix, maxRank } = EXPORTED;

// A dtype that has no typed array, such as float16, travels as its bits.
const ARRAYS = {
  float32: Float32Array, float64: Float64Array, bool: Uint8Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};
const BITS = { 1: Uint8Array, 2: Uint16Array };

// Where the fields of the C API's structures lie.
const INFO = { name: 0, dtype: 4, elementSize: 8, rank: 12, shape: 16, dimensions: 20 };
const TENSOR = { data: 0, rank: 4, shape: 8, size: 8 + 8 * maxRank };
const MOST_BYTES = 2 ** 31 - 1;

/** `source` is the module's bytes, its URL, a `Response` or a `WebAssembly.Module`. */
export async function load(source = new URL(file, import.meta.url)) {
  const module = source instanceof WebAssembly.Module
    ? source
    : await WebAssembly.compile(await bytesOf(source));
  const system = {
    random_get(address, size) {
      crypto.getRandomValues(new Uint8Array(exports.memory.buffer, address >>> 0, size));
      return 0;
    },
  };
  const { exports } = await WebAssembly.instantiate(module, { wasi_snapshot_preview1: system });
  if (!(`${prefix}_run` in exports)) throw new Error(`this loader belongs to ${file}`);
  return new Model(exports);
}

async function bytesOf(source) {
  if (source instanceof ArrayBuffer || ArrayBuffer.isView(source)) return source;
  const isPath = typeof source === "string" && !/^[a-z]+:/.test(source);
  if (globalThis.process?.versions?.node && (isPath || `${source}`.startsWith("file:"))) {
    const { readFile } = await import("node:fs/promises");
    return readFile(isPath ? source : new URL(source));
  }
  const response = source instanceof Response ? source : await fetch(source);
  if (!response.ok) throw new Error(`cannot load ${response.url}: status ${response.status}`);
  return response.arrayBuffer();
}

class Model {
  /** Each is `{ name, dtype, shape }`, with a string for an open dimension. */
  inputs;
  outputs;
  #exports;
  #context;
  #arrayOf = new Map();
  #trap = null;

  constructor(exports) {
    this.#exports = exports;
    this.inputs = this.#describe("input");
    this.outputs = this.#describe("output");
    const slot = this.#allocate(4);
    if (this.#call("create", slot)) throw new Error(this.#text(this.#call("error", 0)));
    this.#context = this.#word(slot);
  }

  /**
   * `feeds` has `{ data, shape }` for the name of each input, or a bare typed array where its
   * length settles the shape. The result has `{ data, shape }` for each output, and owns the data.
   */
  run(feeds) {
    if (this.#trap) throw new Error("an earlier run crashed: load the model again", this.#trap);
    const names = this.inputs.map((input) => input.name);
    const unknown = Object.keys(feeds ?? {}).find((name) => !names.includes(name));
    if (unknown !== undefined) {
      throw new TypeError(`there is no input '${unknown}': the inputs are ${names.join(", ")}`);
    }
    const given = this.inputs.map((input) => tensorFor(input, this.#arrayOf.get(input), feeds));
    const held = [];
    const hold = (size) => {
      held.push(this.#allocate(size));
      return held.at(-1);
    };
    try {
      const inputs = hold(TENSOR.size * (given.length + this.outputs.length));
      const outputs = inputs + TENSOR.size * given.length;
      this.#bytes(outputs, TENSOR.size * this.outputs.length).fill(0);
      given.forEach((tensor, at) => {
        this.#write(inputs + TENSOR.size * at, hold(tensor.data.byteLength), tensor);
      });
      if (this.#call("run", this.#context, inputs, outputs)) {
        throw new Error(this.#text(this.#call("error", this.#context)));
      }
      const result = (output, at) => [output.name, this.#read(outputs + TENSOR.size * at, output)];
      return Object.fromEntries(this.outputs.map(result));
    } finally {
      if (!this.#trap) held.forEach((address) => this.#exports.free(address));
    }
  }

  #describe(side) {
    const described = [];
    for (let info; (info = this.#call(side, described.length)); ) {
      const rank = this.#view.getInt32(info + INFO.rank, true);
      const names = this.#word(info + INFO.dimensions);
      const sizes = this.#sizes(this.#word(info + INFO.shape), Math.max(rank, 0));
      const shape = sizes.map((n, axis) => (n < 0 ? this.#text(this.#word(names + 4 * axis)) : n));
      const name = this.#text(this.#word(info + INFO.name));
      const dtype = this.#text(this.#word(info + INFO.dtype));
      const tensor = Object.freeze({ name, dtype, shape: rank < 0 ? null : Object.freeze(shape) });
      this.#arrayOf.set(tensor, ARRAYS[dtype] ?? BITS[this.#word(info + INFO.elementSize)]);
      described.push(tensor);
    }
    return Object.freeze(described);
  }

  #write(tensor, memory, { data, shape }) {
    const view = this.#view;
    const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
    this.#bytes(memory, bytes.length).set(bytes);
    view.setUint32(tensor + TENSOR.data, memory, true);
    view.setInt32(tensor + TENSOR.rank, shape.length, true);
    shape.forEach((n, axis) => view.setBigInt64(tensor + TENSOR.shape + 8 * axis, BigInt(n), true));
  }

  #read(tensor, output) {
    const shape = this.#sizes(tensor + TENSOR.shape, this.#word(tensor + TENSOR.rank));
    const Typed = this.#arrayOf.get(output);
    const data = new Typed(this.#view.buffer, this.#word(tensor + TENSOR.data), product(shape));
    return { data: data.slice(), shape };
  }

  #call(name, ...args) {
    try {
      return this.#exports[`${prefix}_${name}`](...args) >>> 0;
    } catch (cause) {
      this.#trap = { cause }; // the module's stack and heap are left halfway
      throw cause;
    }
  }

  #allocate(size) {
    const address = size <= MOST_BYTES && this.#exports.malloc(Math.max(size, 1)) >>> 0;
    if (!address) throw new RangeError(`out of memory: cannot allocate ${size} bytes`);
    return address;
  }

  // Growing the memory detaches every view of it, so none is kept across a call.
  get #view() {
    return new DataView(this.#exports.memory.buffer);
  }

  #bytes(address, size) {
    return new Uint8Array(this.#exports.memory.buffer, address, size);
  }

  #word(address) {
    return this.#view.getUint32(address, true);
  }

  #sizes(address, length) {
    return Array.from(new BigInt64Array(this.#view.buffer, address, length), Number);
  }

  #text(address) {
    const rest = this.#bytes(address);
    return new TextDecoder().decode(rest.subarray(0, rest.indexOf(0)));
  }
}

/** What the C API cannot check: that there is an array, of the right type and length. */
function tensorFor(input, Wanted, feeds) {
  const label = `input '${input.name}'`;
  if (!Object.hasOwn(feeds ?? {}, input.name)) throw new TypeError(`${label} is missing`);
  const feed = feeds[input.name];
  const data = ArrayBuffer.isView(feed) ? feed : feed?.data;
  if (!ArrayBuffer.isView(data) || data[Symbol.toStringTag] !== Wanted.name) {
    throw new TypeError(`${label} is ${input.dtype}, so its data must be a ${Wanted.name}`);
  }
  const shape = feed.shape ?? shapeFor(input, data.length, label);
  const isSize = (n) => Number.isSafeInteger(n) && n >= 0;
  if (!Array.isArray(shape) || shape.length > maxRank || !shape.every(isSize)) {
    throw new TypeError(`the shape of ${label} must be an array of at most ${maxRank} sizes`);
  }
  if (product(shape) !== data.length) {
    throw new RangeError(`${label} has ${data.length} elements, which do not fill [${shape}]`);
  }
  return { data, shape };
}

function shapeFor({ shape }, length, label) {
  const known = shape?.filter((n) => typeof n === "number");
  if (!shape || shape.length - known.length > 1) {
    throw new TypeError(`${label} has several open dimensions: pass { data, shape }`);
  }
  return shape.map((n) => (typeof n === "number" ? n : Math.floor(length / (product(known) || 1))));
}

function product(sizes) {
  return sizes.reduce((a, b) => a * b, 1);
}
