//! Accepting connections, and ending them when an answer says so.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio_rustls::TlsAcceptor;

use super::exchange::Service;

/// One connection, as its requests see it.
pub(super) struct Link {
    pub(super) service: Arc<Service>,
    pub(super) number: usize,
    pub(super) requests: AtomicUsize,
    /// Finish what has been begun, then close.
    pub(super) close: Notify,
    /// Close at once.
    pub(super) cut: Notify,
}

impl Link {
    /// Counts a request, and says whether it is the last that this connection takes.
    pub(super) fn is_used_up(&self) -> bool {
        self.requests.fetch_add(1, Ordering::Relaxed) + 1 >= self.service.plan.requests_per_connection
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.service.state.lock().connections.open -= 1;
    }
}

pub(super) async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, service: Arc<Service>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely: give some connections time to end.
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        let number = service.state.lock().connections.open();
        let link = Link {
            service: service.clone(),
            number,
            requests: AtomicUsize::new(0),
            close: Notify::new(),
            cut: Notify::new(),
        };
        tokio::spawn(greet(stream, tls.clone(), Arc::new(link)));
    }
}

async fn greet(stream: TcpStream, tls: Option<TlsAcceptor>, link: Arc<Link>) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    match tls {
        None => serve(stream, link).await,
        Some(tls) => {
            super::exchange::pause((link.service.plan.handshake_delay)(link.number)).await;
            serve(tls.accept(stream).await?, link).await;
        }
    }
    Ok(())
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, link: Arc<Link>) {
    let mut protocols = auto::Builder::new(TokioExecutor::new());
    protocols.http2().max_concurrent_streams(link.service.plan.max_streams);
    let exchanges = service_fn(|request| super::exchange::respond(link.clone(), request));
    let mut connection = pin!(protocols.serve_connection(TokioIo::new(stream), exchanges));
    loop {
        tokio::select! {
            biased;
            () = link.cut.notified() => return,
            () = link.close.notified() => connection.as_mut().graceful_shutdown(),
            _ = connection.as_mut() => return,
        }
    }
}
