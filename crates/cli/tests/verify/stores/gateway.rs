//! Stands before a server of HTTP, and answers some requests itself.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

/// A status and a body.
pub type Answer = Option<(u16, String)>;

pub struct Gateway {
    pub address: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Gateway {
    /// `answer` is given each request whole.
    pub fn new(server: &str, answer: impl FnMut(&str) -> Answer + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (server, requests) = (server.to_owned(), Arc::<Mutex<Vec<String>>>::default());
        let (answer, seen) = (Mutex::new(answer), requests.clone());
        let answer = Arc::new(move |request: &str| {
            seen.lock().unwrap().push(request.into());
            answer.lock().unwrap()(request)
        });
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, answer) = (server.clone(), answer.clone());
                thread::spawn(move || relay(&client, &server, &*answer));
            }
        });
        Self { address, requests }
    }

    /// How many requests have held all of these texts.
    pub fn count(&self, texts: &[&str]) -> usize {
        let requests = self.requests.lock().unwrap();
        requests.iter().filter(|it| texts.iter().all(|text| it.contains(text))).count()
    }
}

fn relay(mut client: &TcpStream, server: &str, answer: &dyn Fn(&str) -> Answer) -> io::Result<()> {
    let mut server = TcpStream::connect(server)?;
    client.set_nodelay(true)?;
    let (mut replies, mut back) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || io::copy(&mut replies, &mut back).and(back.shutdown(Shutdown::Both)));
    let mut input = BufReader::new(client);
    loop {
        let mut request = String::new();
        while !request.ends_with("\r\n\r\n") {
            if input.read_line(&mut request)? == 0 {
                return server.shutdown(Shutdown::Both);
            }
        }
        let length =
            request.lines().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
        input.by_ref().take(length.unwrap_or(0)).read_to_string(&mut request)?;
        match answer(&request) {
            Some((status, body)) => {
                let head = format!("HTTP/1.1 {status} X\r\ncontent-length: {}", body.len());
                client.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
            }
            None => server.write_all(request.as_bytes())?,
        }
    }
}
