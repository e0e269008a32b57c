//! A TCP proxy on 127.0.0.1 that makes the network slow or faulty.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::ports::listen;

/// Stands between the plugin and the API server. It starts out as a perfect network.
pub struct Proxy {
    port: u16,
    network: Arc<Network>,
}

#[derive(Default)]
struct Network {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    one_way: Duration,
    stalled: bool,
    to_drop: usize,
    closed: bool,
    accepted: usize,
    bytes_to_client: usize,
    sockets: Vec<Weak<TcpStream>>,
}

impl Proxy {
    pub(crate) fn start(upstream: u16) -> Proxy {
        let (listener, port) = listen();
        let network = Arc::new(Network::default());
        let shared = network.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if shared.state().closed {
                    return;
                }
                // On an error the client is cut off, as it would be without a proxy.
                let _ = shared.connect(client, upstream);
            }
        });
        Proxy { port, network }
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// How many connections it has been offered.
    pub fn connections(&self) -> usize {
        self.network.state().accepted
    }

    /// How many bytes the server has sent through it.
    pub fn bytes_read(&self) -> usize {
        self.network.state().bytes_to_client
    }

    /// Delays every byte by half of `round_trip` in each direction. Bandwidth is not limited.
    pub fn delay(&self, round_trip: Duration) {
        self.network.state().one_way = round_trip / 2;
    }

    /// Cuts the next `count` connections as soon as they are made.
    pub fn drop_next(&self, count: usize) {
        self.network.state().to_drop = count;
    }

    /// Cuts the open connections, and every new one until [`Proxy::restore`].
    pub fn drop_all(&self) {
        let mut state = self.network.state();
        state.to_drop = usize::MAX;
        for socket in state.sockets.iter().filter_map(Weak::upgrade) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// Keeps connections open and passes nothing on, until [`Proxy::restore`].
    pub fn stall(&self) {
        self.network.state().stalled = true;
    }

    /// Stops dropping and stalling. The delay stays.
    pub fn restore(&self) {
        let mut state = self.network.state();
        (state.stalled, state.to_drop) = (false, 0);
        self.network.changed.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.network.state().closed = true;
        self.drop_all();
        self.restore();
        // Wakes the listener, so that it sees that it is closed.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

impl Network {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn connect(self: &Arc<Self>, client: TcpStream, upstream: u16) -> io::Result<()> {
        let mut state = self.state();
        state.accepted += 1;
        if state.to_drop > 0 {
            state.to_drop -= 1;
            return Ok(());
        }
        let client = Arc::new(client);
        let server = Arc::new(TcpStream::connect((Ipv4Addr::LOCALHOST, upstream))?);
        for (from, to) in [(&client, &server), (&server, &client)] {
            to.set_nodelay(true)?;
            state.sockets.push(Arc::downgrade(from));
            self.relay(from.clone(), to.clone(), Arc::ptr_eq(to, &client));
        }
        Ok(())
    }

    /// Reading and writing are two threads, so that the delays of a burst overlap.
    fn relay(self: &Arc<Self>, from: Arc<TcpStream>, to: Arc<TcpStream>, is_to_client: bool) {
        let (wire, arrivals) = mpsc::channel();
        thread::spawn(move || {
            let mut buffer = vec![0; 64 * 1024];
            while let Ok(count @ 1..) = (&*from).read(&mut buffer) {
                let chunk = buffer[..count].to_vec();
                if wire.send((Instant::now(), chunk)).is_err() {
                    break;
                }
            }
        });
        let network = self.clone();
        thread::spawn(move || {
            for (sent, chunk) in arrivals {
                network.hold(sent);
                if is_to_client {
                    network.state().bytes_to_client += chunk.len();
                }
                if (&*to).write_all(&chunk).is_err() {
                    break;
                }
            }
            let _ = to.shutdown(Shutdown::Write);
        });
    }

    fn hold(&self, sent: Instant) {
        let flowing = self.changed.wait_while(self.state(), |state| state.stalled);
        let one_way = flowing.unwrap().one_way;
        thread::sleep(one_way.saturating_sub(sent.elapsed()));
    }
}
