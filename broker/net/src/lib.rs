//! What the front ends share: listening, TLS, and the limits on connections and on bytes in flight.

mod budget;
mod gate;
mod listener;
mod seats;

pub use budget::{Busy, Share};
pub use gate::Gate;
pub use listener::{Connection, accept, greet, listen};
