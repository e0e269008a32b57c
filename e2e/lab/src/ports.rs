//! Ports on 127.0.0.1.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::LazyLock;

pub(crate) fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free port");
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

/// A port on 127.0.0.1 for a server that is about to start.
pub fn free_port() -> u16 {
    listen().1
}

/// A port on 127.0.0.1 that refuses connections for as long as this process lives.
pub fn closed_port() -> u16 {
    // The calling end of an open connection listens to nobody, and keeps others off its port.
    static HELD: LazyLock<(TcpStream, TcpListener)> = LazyLock::new(|| {
        let (listener, port) = listen();
        let caller = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        (caller, listener)
    });
    HELD.0.local_addr().unwrap().port()
}
