// Usage: Spymemcached.java HOST:PORT text|binary

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import net.spy.memcached.AddrUtil;
import net.spy.memcached.CASResponse;
import net.spy.memcached.ConnectionFactoryBuilder;
import net.spy.memcached.ConnectionFactoryBuilder.Protocol;
import net.spy.memcached.MemcachedClient;

class Spymemcached {
    public static void main(String[] args) throws Exception {
        var factory = new ConnectionFactoryBuilder()
                .setProtocol(Protocol.valueOf(args[1].toUpperCase()))
                .setOpTimeout(60_000)
                .setDaemon(true)
                .build();
        var cache = new MemcachedClient(factory, AddrUtil.getAddresses(args[0]));
        same(List.copyOf(cache.getVersions().values()), List.of("1.6.45"));

        same(cache.replace("word", 0, "x").get(), false);
        same(cache.add("word", 0, "b").get(), true);
        same(cache.add("word", 0, "x").get(), false);
        same(cache.append("word", "c").get(), true);
        same(cache.prepend("word", "a").get(), true);
        same(cache.get("word"), "abc");

        long cas = cache.gets("word").getCas();
        same(cache.touch("word", 1000).get(), true);
        same(cache.cas("word", cas, "new"), CASResponse.OK);
        same(cache.cas("word", cas, "newer"), CASResponse.EXISTS);
        same(cache.delete("word").get(), true);
        same(cache.cas("word", cas, "newer"), CASResponse.NOT_FOUND);

        same(cache.incr("count", 1), -1L);
        same(cache.incr("count", 1, 10), 10L);
        same(cache.incr("count", 5), 15L);
        same(cache.decr("count", 99), 0L);

        // Sets that nobody waits for are merged into quiet batches by the client.
        var items = new HashMap<String, Object>();
        for (int n = 0; n < 1000; n++) {
            items.put("row:" + n, n % 2 == 0 ? n : List.of("row", "x".repeat(n)));
        }
        items.forEach((key, value) -> cache.set(key, 1000, value));
        same(cache.getBulk(items.keySet()), items);
        same(cache.getStats().values().iterator().next().get("curr_items"), "1001");

        same(cache.flush().get(), true);
        same(cache.getBulk(items.keySet()), Map.of());
        cache.shutdown();
        System.out.println("done");
    }

    static void same(Object got, Object wanted) {
        if (!Objects.equals(got, wanted)) {
            throw new AssertionError("wanted " + wanted + ", got " + got);
        }
    }
}
