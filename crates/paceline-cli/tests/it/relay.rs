//! An HTTP and SOCKS proxy that notes what it is asked for, and always relays to one server.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

#[derive(Clone)]
pub(crate) struct Relay {
    pub(crate) address: SocketAddr,
    upstream: SocketAddr,
    /// Statuses with which to refuse the first `CONNECT`s.
    refusals: &'static [u16],
    asked: Arc<Mutex<Vec<String>>>,
}

type Client = BufReader<TcpStream>;

impl Relay {
    pub(crate) fn to(upstream: SocketAddr, refusals: &'static [u16]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay =
            Self { address: listener.local_addr().unwrap(), upstream, refusals, asked: Arc::default() };
        let serving = relay.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let relay = serving.clone();
                thread::spawn(move || relay.serve(BufReader::new(client)));
            }
        });
        relay
    }

    /// For each connection, the first request's head, or `user:password@host:port` for SOCKS.
    pub(crate) fn asked(&self) -> Vec<String> {
        self.asked.lock().clone()
    }

    fn serve(&self, mut client: Client) -> io::Result<()> {
        let (asked, mut reply) = match client.fill_buf()?.first() {
            Some(4) => (socks_4(&mut client)?, vec![0, 90, 0, 0, 0, 0, 0, 0]),
            Some(5) => (socks_5(&mut client)?, vec![5, 0, 0, 1, 0, 0, 0, 0, 0, 0]),
            _ => (http_head(&mut client)?, Vec::new()),
        };
        let refusal = self.refusals.get(self.asked.lock().len());
        self.asked.lock().push(asked.clone());
        let mut upstream = TcpStream::connect(self.upstream)?;
        if asked.starts_with("CONNECT") {
            reply = format!("HTTP/1.1 {} Proxy\r\n\r\n", refusal.unwrap_or(&200)).into();
        } else if reply.is_empty() {
            upstream.write_all(asked.as_bytes())?;
        }
        client.get_mut().write_all(&reply)?;
        if refusal.is_none() {
            let (mut from, mut to) = (upstream.try_clone()?, client.get_ref().try_clone()?);
            thread::spawn(move || io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Write)));
            io::copy(&mut client, &mut upstream)?;
        }
        upstream.shutdown(Shutdown::Write)
    }
}

fn http_head(client: &mut Client) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && client.read_line(&mut head)? > 0 {}
    Ok(head)
}

fn take<const N: usize>(client: &mut Client) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    client.read_exact(&mut bytes).map(|()| bytes)
}

fn counted_text(client: &mut Client) -> io::Result<String> {
    let [length] = take(client)?;
    io::read_to_string(client.take(length.into()))
}

fn socks_4(client: &mut Client) -> io::Result<String> {
    let [_, _, high, low] = take(client)?;
    let mut host = Ipv4Addr::from(take::<4>(client)?).to_string().into_bytes();
    client.skip_until(0)?;
    if host.starts_with(b"0.0.0.") {
        host.clear();
        client.read_until(0, &mut host)?;
        host.pop();
    }
    Ok(format!("{}:{}", String::from_utf8_lossy(&host), u16::from_be_bytes([high, low])))
}

fn socks_5(client: &mut Client) -> io::Result<String> {
    take::<1>(client)?;
    let method = if counted_text(client)?.contains('\x02') { 2 } else { 0 };
    client.get_mut().write_all(&[5, method])?;
    let mut credentials = String::new();
    if method == 2 {
        take::<1>(client)?;
        credentials = format!("{}:{}@", counted_text(client)?, counted_text(client)?);
        client.get_mut().write_all(&[1, 0])?;
    }
    let host = match take(client)? {
        [_, _, _, 1] => Ipv4Addr::from(take::<4>(client)?).to_string(),
        _ => counted_text(client)?,
    };
    Ok(format!("{credentials}{host}:{}", u16::from_be_bytes(take(client)?)))
}
