// Draws a disc, finds its edge with a compiled model, and prints that. In this folder:
//
//   python make_model.py
//   tensormill compile edges.onnx --target "llvm -mtriple=wasm32-unknown-unknown-wasm -mattr=+simd128" -o edges.wasm
//   node outline.mjs 21

import { load } from "./edges.mjs";

const side = Number(process.argv[2] ?? 21);
const middle = (side - 1) / 2;
const pixels = Float32Array.from({ length: side * side }, (_, at) => {
  const distance = Math.hypot(Math.floor(at / side) - middle, (at % side) - middle);
  return distance < side / 3 ? 1 : 0;
});

const model = await load();
const { edges } = model.run({ image: { data: pixels, shape: [1, 1, side, side] } });

const [, , height, width] = edges.shape;
for (let row = 0; row < height; row++) {
  const strengths = edges.data.subarray(row * width, (row + 1) * width);
  console.log(Array.from(strengths, (strength) => (strength > 3 ? "##" : "  ")).join(""));
}
