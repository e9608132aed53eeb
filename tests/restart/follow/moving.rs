//! Moving all items to a successor that serves meanwhile.

use std::net::TcpStream;
use std::thread;

use utsuwa::tools::copy::Move;

use crate::common::{Server, eventually};
use crate::{fill, present};

fn attach(old: &Server, new: &Server) -> Move {
    let connect = |server: &Server| {
        let stream = TcpStream::connect(server.addr())?;
        stream.set_nodelay(true).map(|()| stream)
    };
    Move::attach(|| connect(old), || connect(new)).unwrap()
}

#[test]
fn no_count_is_lost_while_items_move_and_the_old_server_gives_its_memory_back() {
    let (old, new) = (Server::with_shards(3, &[]), Server::with_shards(2, &[]));
    let mut source = old.connect();
    fill(&mut source, 0..1000, 20_000);
    (0..100).for_each(|id| source.set(&format!("counter{id}"), "0"));
    source.check(
        "ms marked 1 F7 T500\r\nx\r\nmd marked I\r\nmg marked\r\n",
        "HD\r\nHD\r\nHD X W\r\n",
    );
    let marked = source.ask("mg marked c f h");

    let moving = attach(&old, &new);
    thread::scope(|scope| {
        for mut client in (0..4).map(|_| new.connect()) {
            scope.spawn(move || {
                (0..100).for_each(|id| _ = client.ask(&format!("incr counter{id} 1")))
            });
        }
        assert_eq!(moving.run().unwrap().failed, 0);
    });
    let mut target = new.connect();
    (0..100).for_each(|id| assert_eq!(target.get(&format!("counter{id}")).unwrap(), b"4"));
    assert_eq!(present(&mut target, 0..1000, 20_000).len(), 1000);
    assert_eq!(target.ask("mg marked c f h"), marked);
    assert_eq!(source.stats().number("curr_items"), 0);
    assert!(source.stats_of("slabs").number("total_malloced") < 5 << 20);
}

#[test]
fn a_delayed_flush_is_taken_over() {
    let (old, new) = (Server::with_shards(2, &[]), Server::with_shards(2, &[]));
    old.connect().check("ms k 1\r\nx\r\nflush_all 3\r\n", "HD\r\nOK\r\n");
    assert_eq!(attach(&old, &new).run().unwrap().copied, 1);
    eventually("the flush takes effect", || new.connect().get("k").is_none());
}
