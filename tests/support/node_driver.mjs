// What c_driver.c does, through the loader whose path is the argument. Every failure has status 1.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const ARRAYS = {
  float32: Float32Array, float64: Float64Array, float16: Uint16Array, bfloat16: Uint16Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};
const { load } = await import(pathToFileURL(process.argv[2]));
const model = await load();
const given = new Uint8Array(readFileSync(0));
const answer = [];
let at = 0;

const take = (Type, count) => new Type(given.slice(at, (at += count * Type.BYTES_PER_ELEMENT)).buffer);
const numbers = (count) => Array.from(take(BigInt64Array, count), Number);
const put = (...values) => answer.push(BigInt64Array.from(values, BigInt));

do {
  const feeds = Object.create(null);
  for (const { name, dtype } of model.inputs) {
    const shape = numbers(numbers(1)[0]);
    feeds[name] = { shape, data: take(ARRAYS[dtype] ?? Uint8Array, shape.reduce((a, b) => a * b, 1)) };
  }
  try {
    const outputs = model.run(feeds);
    put(0);
    for (const { data, shape } of model.outputs.map(({ name }) => outputs[name])) {
      put(shape.length, ...shape);
      answer.push(data);
    }
  } catch (error) {
    const message = Buffer.from(error.message);
    put(1, message.length);
    answer.push(message);
  }
} while (at < given.length);
process.stdout.write(Buffer.concat(answer.map((x) => Buffer.from(x.buffer, x.byteOffset, x.byteLength))));
