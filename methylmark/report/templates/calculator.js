// The steps of `methylmark.panel.steps` that a clinical panel holds, for one patient. A value is a list of numbers.
const sum = (terms) => terms.reduce((total, term) => total + term, 0);
const dot = (a, b) => sum(a.map((value, i) => value * b[i]));
const expit = (x) => 1 / (1 + Math.exp(-x));
const fill = (x, values) => x.map((value, i) => (Number.isNaN(value) ? values[i] : value));
const run = (steps, x) => steps.reduce((values, step) => STEPS[step.kind](values, step.params, step.children || []), x);
const ACTIVATIONS = { tanh: Math.tanh, logistic: expit };

const logDensity = (x, { centers, widths }) =>
  sum(widths.map((width, i) => {
    const distances = centers.map((center) => ((x[i] - center[i]) / width) ** 2 / 2);
    const nearest = Math.min(...distances);
    return Math.log(sum(distances.map((d) => Math.exp(nearest - d))) / distances.length / width) - nearest;
  }));

const STEPS = {
  chain: (x, _, children) => run(children, x),
  stack: (x, _, children) => children.flatMap((child) => run([child], x)),
  columns: (x, { indices }) => indices.map((i) => x[i]),
  impute: (x, { values }) => fill(x, values),
  log: (x, { floors }) => x.map((value, i) => (floors[i] > 0 ? Math.log(Math.max(value, floors[i])) : value)),
  scale: (x, { center, scale }) => x.map((value, i) => (value - center[i]) / scale[i]),
  linear: (x, { weights, intercept, link }) => [dot(x, weights) + intercept].map((z) => (link === "logistic" ? expit(z) : z)),
  bayes: (x, params) => [expit(params.prior + logDensity(x, params.case) - logDensity(x, params.control))],
  predict_missing(x, { values, columns }, children) {
    const rough = fill(x, values);
    return rough.map((value, i) => (Number.isNaN(x[i]) && columns.includes(i) ? run([children[columns.indexOf(i)]], rough)[0] : value));
  },
  forest(x, { roots, feature, left, value }) {
    const votes = roots.map((node) => {
      while (feature[node] >= 0) node = left[node] + (x[feature[node]] > value[node]);
      return Math.floor(value[node] * 2 ** 30);
    });
    return [sum(votes) / (2 ** 30 * roots.length)];
  },
  svm(x, { vectors, weights, intercept, gamma }) {
    const kernel = vectors.map((vector) => Math.exp(-gamma * sum(vector.map((value, i) => (value - x[i]) ** 2))));
    return [dot(kernel, weights) + intercept];
  },
  network: (x, { layers }) =>
    layers.reduce((inputs, { weights, bias, activation }) =>
      bias.map((offset, unit) => ACTIVATIONS[activation](offset + dot(inputs, weights.map((row) => row[unit])))), x),
};

// As in a table: <x is half of x, and >x is x. A comma before three digits could mark thousands, so it is refused.
const readNumber = (field) => {
  const text = field.value.trim();
  const found = /^([<>≤≥]?)=?\s*([-+]?(?:\d+[.,]?\d*|\.\d+)(?:e[-+]?\d+)?)$/i.exec(text);
  const number = found ? Number(found[2].replace(",", ".")) : NaN;
  const name = field.labels[0].textContent;
  if (text && (!(Math.abs(number) < 1e100) || /^[1-9]\d{0,2},\d{3}$/.test(found[2]))) throw new RangeError(`${name} is not a plain number.`);
  if (field.dataset.field.startsWith("taxon:") && (number < 0 || number > 100)) throw new RangeError(`${name} must be 0 to 100%.`);
  return number > 0 && /[<≤]/.test(found[1]) ? number / 2 : number;
};

const featureValue = ({ fields, level, floors }, inputs) => {
  const [first, second] = fields.map((key) => inputs.get(key));
  if (level) return first.value ? Number(first.value === level) : NaN;
  return second ? Math.max(readNumber(first), floors[0]) / Math.max(readNumber(second), floors[1]) : readNumber(first);
};

const attach = (form, model) => {
  const inputs = new Map([...form.querySelectorAll("[data-field]")].map((field) => [field.dataset.field, field]));
  const output = form.querySelector("output");
  const show = (text, score = "", call = "no_call") => {
    output.textContent = text;
    Object.assign(output.dataset, { score, call });
  };
  const update = () => {
    try {
      const x = model.features.map((feature) => featureValue(feature, inputs));
      const gaps = x.filter(Number.isNaN).length;
      if ((x.length - gaps) / x.length < model.min_observed) return show(`Enter at least ${Math.round(100 * model.min_observed)}% of the predictors.`);
      const [score] = run(model.steps, x);
      const call = score >= model.threshold ? "case" : "control";
      const percent = (risk) => (risk < 0.001 ? "under 0.1%" : risk > 0.999 ? "over 99.9%" : `${(100 * risk).toFixed(1)}%`);
      const side = `${call === "case" ? "at or above" : "below"} the threshold of ${percent(model.threshold)}`;
      show(`Risk of ${model.case}: ${percent(score)}, ${side}.${gaps ? ` ${gaps} missing value(s) were imputed.` : ""}`, score, call);
    } catch (error) {
      show(error.message);
    }
  };
  form.addEventListener("input", update);
  form.addEventListener("change", update);
  form.addEventListener("submit", (event) => event.preventDefault());
  update();
};
