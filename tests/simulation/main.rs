//! Deterministic simulation: the real drivers, shards and stores on one thread, with everything
//! else drawn from a seed. `docs/testing.md` says what is varied and checked.

mod audit;
mod client;
mod cluster;
#[allow(dead_code, reason = "only its loader is needed here")]
#[path = "../restart/forge.rs"]
mod forge;
mod graph;
mod history;
mod hostile;
mod linearize;
mod model;
mod mover;
mod order;
mod relay;
mod replies;
mod restart;
mod scenario;
mod scenes;
mod script;
mod seeds;
mod weather;
mod wire;
mod workload;
mod world;
