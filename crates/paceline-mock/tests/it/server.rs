use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http_body_util::{BodyExt, Empty};
use hyper_util::rt::{TokioExecutor, TokioIo};
use paceline_mock::{Answer, Dialect, Limit, Nginx, Server};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

const HOUR: Duration = Duration::from_secs(3600);
const KEEP_OPEN: &str = "GET /a?b HTTP/1.1\r\nhost: mock\r\n\r\n";
const GET: &str = "GET /a?b HTTP/1.1\r\nhost: mock\r\nconnection: close\r\n\r\n";

/// Everything that the server writes before it closes the connection.
fn exchange(address: SocketAddr, request: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let mut reply = Vec::new();
    let _ = stream.read_to_end(&mut reply);
    String::from_utf8(reply).unwrap()
}

fn reply_of(answer: Answer) -> String {
    exchange(Server::builder().always(answer).start().address(), KEEP_OPEN)
}

#[test]
fn a_refusal_is_recorded_and_does_not_use_up_the_script() {
    let limited = Server::builder().limit(Limit::sliding(2, HOUR)).dialect(Dialect::RetryAfter);
    let server = limited.refusal_status(503).script([Answer::status(500)]).start();
    assert!(exchange(server.address(), GET).starts_with("HTTP/1.1 500"));
    assert!(exchange(server.address(), GET).ends_with(r#"{"method":"GET","target":"/a?b","body":""}"#));
    let refusal = exchange(server.address(), GET);
    assert!(refusal.starts_with("HTTP/1.1 503") && refusal.contains("retry-after: 3"), "{refusal}");
    let seen: Vec<_> = server.arrivals().iter().map(|it| (it.connection, it.refused)).collect();
    assert_eq!(seen, [(0, false), (1, false), (2, true)]);
    assert_eq!((server.most_in_any(HOUR), server.refused(), server.most_open()), (3, 1, 1));
}

#[test]
fn faults_reach_the_wire() {
    assert_eq!(reply_of(Answer::hang_up()), "");
    let cut = reply_of(Answer::text("abcdef").cut_short());
    assert!(cut.contains("content-length: 6") && cut.ends_with("\r\n\r\nabc"), "{cut}");
    assert!(reply_of(Answer::text("abcdef").chunked().cut_short()).ends_with("3\r\nabc\r\n"));
    let closed = reply_of(Answer::text("abcdef").then_close());
    assert!(closed.ends_with("abcdef") && !closed.contains("connection:"), "{closed}");
}

#[test]
fn events_are_dripped() {
    let start = Instant::now();
    let reply = reply_of(Answer::events(1..=3, Duration::from_millis(30)).then_close());
    assert!(reply.contains("data: 3\n\n") && start.elapsed() >= Duration::from_millis(60));
}

#[test]
fn an_upload_is_cut_where_the_script_says() {
    let server = Server::builder().script([Answer::cut_upload(4)]).start();
    assert_eq!(exchange(server.address(), "PUT / HTTP/1.1\r\ncontent-length: 99\r\n\r\nabcdef"), "");
    assert_eq!(server.arrivals()[0].text(), "abcd");
}

#[test]
fn a_connection_ends_after_its_share_of_requests() {
    let server = Server::builder().requests_per_connection(2).counts_only().start();
    assert_eq!(exchange(server.address(), &KEEP_OPEN.repeat(3)).matches("200 OK").count(), 2);
    assert_eq!((server.count(), server.arrivals().len()), (2, 0));
}

async fn get_over_http2(server: &Server, identified: bool) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(server.ca_file())?)?;
    #[allow(deprecated, reason = "a loopback test needs no post-quantum key exchange")]
    let config = rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let identity = server.client_identity_file();
    let (chain, key) = (CertificateDer::from_pem_file(&identity)?, PrivateKeyDer::from_pem_file(&identity)?);
    let mut config = if identified {
        config.with_client_auth_cert(vec![chain], key)?
    } else {
        config.with_no_client_auth()
    };
    config.alpn_protocols = vec![b"h2".to_vec()];
    let tcp = tokio::net::TcpStream::connect(server.address()).await?;
    let tls =
        tokio_rustls::TlsConnector::from(Arc::new(config)).connect("127.0.0.1".try_into()?, tcp).await?;
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(tls)).await?;
    tokio::spawn(connection);
    let request = http::Request::get(server.url("/x")).body(Empty::<bytes::Bytes>::new())?;
    Ok(sender.send_request(request).await?.collect().await?.to_bytes().to_vec())
}

#[tokio::test]
async fn http2_is_served_only_to_a_client_with_the_certificate() {
    let server = Server::builder().http2().require_client_certificate().always(Answer::text("hi")).start();
    assert!(get_over_http2(&server, false).await.is_err());
    assert_eq!(get_over_http2(&server, true).await.unwrap(), b"hi");
    assert_eq!(server.arrivals()[0].target, "/x");
}

#[test]
fn nginx_refuses_the_excess_with_a_bare_503() {
    let nginx = Nginx::limited("1r/m", 1);
    let statuses: Vec<_> = (0..3).map(|_| exchange(nginx.address(), GET)[9..12].to_owned()).collect();
    assert_eq!((statuses.join(" ").as_str(), nginx.refused()), ("200 200 503", 1));
}
