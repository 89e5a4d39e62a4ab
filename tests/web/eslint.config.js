import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["broker/http/console/**"], languageOptions: { globals: globals.browser } },
  { files: ["tests/peers/node/**"], languageOptions: { globals: globals.node } },
  { files: ["tests/web/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
