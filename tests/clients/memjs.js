// Usage: memjs.js [USER:PASSWORD@]HOST:PORT

const { deepStrictEqual: same, rejects } = require("node:assert");
const { randomBytes } = require("node:crypto");
const { promisify } = require("node:util");
const memjs = require("memjs");

async function main() {
  const options = { timeout: 60, conntimeout: 60, retries: 1, logger: { log: console.error } };
  const cache = memjs.Client.create(process.argv[2], options);
  const get = async (key) => (await cache.get(key)).value;

  same(await get("word"), null);
  same(await cache.replace("word", "x", {}), false);
  same(await cache.add("word", "b", {}), true);
  same(await cache.add("word", "x", {}), false);
  same(await cache.append("word", "c"), true);
  same(String(await get("word")), "bc");
  same(await cache.touch("word", 1000), true);
  await rejects(cache.set("word", randomBytes(2 << 20), {}), /too large/i);
  same(await cache.delete("word"), false);

  same((await cache.increment("count", 1, { initial: 10 })).value, 10);
  same((await cache.increment("count", 5, {})).value, 15);
  same((await cache.decrement("count", 6, {})).value, 9);

  // All in flight at once on one connection, and told apart by their opaques.
  const values = Array.from({ length: 500 }, (_, n) => randomBytes(n ? n : 1_000_000));
  await Promise.all(values.map((value, n) => cache.set(`row:${n}`, value, { expires: 1000 })));
  same(await Promise.all(values.map((_, n) => get(`row:${n}`))), values);

  const stats = await promisify((done) => cache.stats((error, _, all) => done(error, all)))();
  same(stats.curr_items, "501");
  await cache.flush();
  same(await get("count"), null);
  cache.close();
  console.log("done");
}

main();
