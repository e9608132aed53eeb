//! The `memcache` crate, which was written against memcached, in both of its protocols.

use std::collections::HashMap;

use crate::table::on_each_shard_count;

fn exercise(protocol: &str) {
    on_each_shard_count(&[], |server| {
        let url = format!("memcache://{}?protocol={protocol}&tcp_nodelay=true", server.addr());
        let client = memcache::connect(url).unwrap();
        let get = |key| client.get::<String>(key).unwrap();
        assert_eq!(client.version().unwrap()[0].1, "1.6.45");

        client.set("word", "b", 0).unwrap();
        client.append("word", "c").unwrap();
        client.prepend("word", "a").unwrap();
        assert_eq!(get("word").unwrap(), "abc");

        client.add("count", 40, 0).unwrap();
        assert_eq!(client.increment("count", 3).unwrap(), 43);
        assert_eq!(client.decrement("count", 1).unwrap(), 42);

        let found: HashMap<String, (Vec<u8>, u32, Option<u64>)> =
            client.gets(&["word", "missing", "count"]).unwrap();
        assert_eq!(found.len(), 2);
        let cas = found["word"].2.unwrap();
        assert!(client.cas("word", "new", 0, cas).unwrap());
        assert!(!client.cas("word", "newer", 0, cas).unwrap());
        assert_eq!(get("word").unwrap(), "new");

        assert!(client.touch("word", 1000).unwrap());
        assert!(client.delete("word").unwrap());
        assert!(!client.delete("word").unwrap());
        client.flush().unwrap();
        assert_eq!(get("count"), None);
    });
}

#[test]
fn the_memcache_crate_works_over_text() {
    exercise("ascii");
}

#[test]
fn the_memcache_crate_works_over_binary() {
    exercise("binary");
}
