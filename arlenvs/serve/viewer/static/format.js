const orDash = (write) => (value) => (typeof value === "number" ? write(value) : "–");
const withSign = (value, text) => (value > 0 ? `+${text}` : text);

/** As the terminal rounds: a number that lies exactly between two goes to the even one. */
function fixed(value, digits) {
  const tie = value.toFixed(digits + 40).match(/^(.*[02468])50{39}$/);
  return tie ? tie[1] : value.toFixed(digits);
}

export const count = orDash((value) => value.toLocaleString("en"));
export const percent = orDash((value) => `${fixed(100 * value, 1)}%`);
export const share = orDash((value) => fixed(value, 3));
export const points = orDash((value) => withSign(value, fixed(100 * value, 1)));

export const number = orDash((value) => {
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e9) && size > 1e-12) return value.toExponential(1);
  return size < 1e-3 ? "0" : value.toLocaleString("en", { maximumSignificantDigits: size < 1e4 ? 4 : 9 });
});

export const signed = orDash((value) => withSign(value, number(value)));
export const duration = orDash((value) =>
  value < 1 ? `${number(Math.round(value * 1e4) / 10)} ms` : `${value.toFixed(1)} s`,
);
export const plural = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
export const envName = (id) => id.replace(/^arlenvs\//, "");
export const runName = (name) => (name === "." ? "This folder" : name);
export const runAbout = (run) => `${run.policy} on ${Object.keys(run.environments).map(envName).join(", ")}`;
export const dataName = (env) => `${env.stand_in ? "built-in data, not the benchmark" : env.data} · ${env.split}`;

export function moment(text) {
  const date = new Date(text);
  return isNaN(date) ? text : date.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}
