//! An address that a broker gives out.

use std::fmt;

use serde::{Deserialize, Serialize};
use weir_base::name;

/// An address as clients are told it, whose host may be a name that only they can resolve.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Advertised {
    /// A name, or an IP address without brackets.
    pub host: String,
    /// The port.
    pub port: u16,
}

impl fmt::Display for Advertised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl Advertised {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let host = host.trim_start_matches('[').trim_end_matches(']');
        let is_host = match host.parse::<std::net::IpAddr>() {
            Ok(address) => !address.is_unspecified(),
            Err(_) => name::check("host", host).is_ok(),
        };
        Some(Self { host: host.into(), port: port.parse().ok().filter(|&port| is_host && port > 0)? })
    }
}
