//! A slow network between a client and a server, made on loopback.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::channel;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::Node;

/// A TCP proxy that delays every byte, and does not limit how many are on their way.
///
/// ```
/// use std::time::{Duration, Instant};
///
/// use bsonhash_testbed::{Build, Setup, SlowLink};
///
/// let server = Setup::new(&Build::standard()?).standalone()?;
/// let link = SlowLink::to(&server.nodes[0], Duration::from_millis(20))?;
/// let admin = mongodb::sync::Client::with_uri_str(link.uri())?.database("admin");
/// let ping = || admin.run_command(bson::doc! {"ping": 1}).run();
/// ping()?;
/// let started = Instant::now();
/// ping()?;
/// assert!(started.elapsed() >= Duration::from_millis(20));
/// # anyhow::Ok(())
/// ```
pub struct SlowLink {
    address: SocketAddr,
    uri: String,
    is_closed: Arc<AtomicBool>,
}

impl SlowLink {
    /// Listens on a free port, and adds half of `round_trip` in each direction.
    pub fn to(server: &Node, round_trip: Duration) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        let uri = server.uri().replace(&server.address(), &address.to_string());
        let link = Self { address, uri, is_closed: Arc::default() };
        let (server, is_closed) = (server.address(), link.is_closed.clone());
        thread::spawn(move || {
            let clients = listener.incoming().take_while(|_| !is_closed.load(Ordering::SeqCst));
            for client in clients.flatten() {
                let server = server.clone();
                thread::spawn(move || relay(&client, &server, round_trip));
            }
        });
        Ok(link)
    }

    /// A direct connection, so that a driver cannot discover the server's own address and use that.
    pub fn uri(&self) -> String {
        self.uri.clone()
    }
}

impl Drop for SlowLink {
    fn drop(&mut self) {
        self.is_closed.store(true, Ordering::SeqCst);
        // One more connection wakes the listening thread, which then ends.
        let _ = TcpStream::connect(self.address);
    }
}

/// Serves one connection until both ends have closed it.
fn relay(client: &TcpStream, server: &str, round_trip: Duration) -> io::Result<()> {
    // On a real network, TCP's handshake takes a round trip before the first request can leave.
    thread::sleep(round_trip);
    let server = TcpStream::connect(server)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    thread::scope(|scope| {
        scope.spawn(|| copy_late(client, &server, round_trip / 2));
        copy_late(&server, client, round_trip / 2);
    });
    Ok(())
}

/// Writes each piece `delay` after it was read. Reading goes on meanwhile, so delays do not add up.
fn copy_late(mut from: &TcpStream, mut to: &TcpStream, delay: Duration) {
    let (sender, in_flight) = channel();
    thread::scope(|scope| {
        scope.spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = from.read(&mut buffer)
                && sender.send((Instant::now() + delay, buffer[..length].to_vec())).is_ok()
            {
            }
        });
        for (due, piece) in in_flight {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&piece).is_err() {
                break;
            }
        }
        // It can only fail if the connection is already closed.
        let _ = to.shutdown(Shutdown::Write);
    });
}
