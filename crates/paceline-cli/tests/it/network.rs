//! Certificates and proxies, as the environment and the flags set them.

use std::path::PathBuf;
use std::time::Duration;

use http::Version;
use paceline_mock::{Answer, Server};

use crate::command::Home;
use crate::relay::Relay;

fn text(path: PathBuf) -> String {
    path.to_str().unwrap().to_owned()
}

/// The server's URL by name, where `Server::url` gives it by address.
fn by_name(server: &Server) -> String {
    server.url("/item").replace("127.0.0.1", "localhost")
}

#[test]
fn a_private_authority_is_trusted_through_any_variable_whatever_the_others_say() {
    let (home, server, other) =
        (Home::new(), Server::builder().tls().start(), Server::builder().tls().start());
    let (ours, theirs) = (text(server.ca_file()), text(other.ca_file()));
    let names = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];
    for name in names {
        home.run_with(&[(name, &ours)], &["get", &server.url("/")]).succeeded();
        let all = names.map(|each| (each, if each == name { &*ours } else { &*theirs }));
        home.run_with(&all, &["get", &server.url("/")]).succeeded();
    }
    let stale = [("SSL_CERT_FILE", "gone.pem"), ("CURL_CA_BUNDLE", &ours)];
    assert!(home.run_with(&stale, &["get", &server.url("/")]).stderr.contains("gone.pem"));
    assert_eq!(server.count(), 7);
}

#[test]
fn an_untrusted_certificate_is_not_retried_and_the_error_says_what_to_do() {
    let (home, server, other) =
        (Home::new(), Server::builder().tls().start(), Server::builder().tls().start());
    let url = server.url("/?key=SECRET");
    home.run(&["get", &url]).failed(1, "ca_bundle");
    let overruled = [("SSL_CERT_FILE", &*text(server.ca_file()))];
    home.run_with(&overruled, &["get", &url, "--ca-bundle", &text(other.ca_file())]).failed(1, "private CA");
    assert_eq!((server.connections(), server.count()), (2, 0));
    home.write("empty.pem", "");
    home.run(&["get", &url, "--ca-bundle", "empty.pem"]).failed(1, "holds no PEM certificate");
    home.run(&["get", &url, "--no-verify"]).succeeded();
}

#[test]
fn https_to_a_plain_server_says_so_at_once() {
    let server = Server::start();
    let url = server.url("/").replace("http:", "https:");
    Home::new().run(&["get", &url, "--no-verify"]).failed(1, "use http://");
    assert_eq!(server.connections(), 1);
}

#[test]
fn a_client_certificate_is_presented_from_one_file_or_two() {
    let (home, server) = (Home::new(), Server::builder().require_client_certificate().start());
    let (url, authority) = (server.url("/"), text(server.ca_file()));
    let get = |flags: &[&str]| home.run(&[&["get", &url, "--ca-bundle", &authority], flags].concat());
    let (certificate, key) = server.client_cert_and_key_files();
    let (certificate, key) = (text(certificate), text(key));
    get(&["--client-cert", &text(server.client_identity_file())]).succeeded();
    get(&["--client-cert", &certificate, "--client-key", &key]).succeeded();
    get(&["--client-cert", &certificate]).failed(1, "no unencrypted PEM private key");
    assert_eq!(server.count(), 2);
}

#[test]
fn a_server_that_wants_another_client_certificate_is_not_retried() {
    let stranger = Server::builder().tls().start();
    for builder in [Server::builder(), Server::builder().http2()] {
        let (home, server) = (Home::new(), builder.require_client_certificate().start());
        let args = ["get", &server.url("/"), "--ca-bundle", &text(server.ca_file())];
        home.run(&args).failed(1, "set client_cert");
        let wrong = [("PACELINE_CLIENT_CERT", &*text(stranger.client_identity_file()))];
        home.run_with(&wrong, &args).failed(1, "check client_cert");
        assert_eq!(server.count(), 0);
    }
}

#[test]
fn http2_is_used_unless_it_is_turned_off() {
    let (home, server) = (Home::new(), Server::builder().http2().start());
    for flag in ["--http2", "--no-http2"] {
        home.run(&["get", &server.url("/"), "--ca-bundle", &text(server.ca_file()), flag]).succeeded();
    }
    let versions: Vec<_> = server.arrivals().iter().map(|arrival| arrival.version).collect();
    assert_eq!(versions, [Version::HTTP_2, Version::HTTP_11]);
}

#[test]
fn a_handshake_that_never_ends_meets_the_connect_timeout() {
    let server = Server::builder().slow_handshakes(|_| Duration::from_secs(3600)).start();
    let args = ["get", &server.url("/"), "--no-verify", "--connect-timeout", "100ms", "--max-retries", "0"];
    Home::new().run(&args).failed(1, "100ms (connect_timeout)");
}

#[test]
fn through_a_proxy_a_failure_is_retried_at_the_origins_pace() {
    let server = Server::builder().script([Answer::status(503), Answer::text("done")]).start();
    let relay = Relay::to(server.address(), &[]);
    let home = Home::new();
    home.write("paceline.toml", "[default.hosts.localhost]\nrate = '1/s'");
    let proxy = [("http_proxy", &*format!("http://me:p%40ss@{}", relay.address))];
    assert_eq!(home.run_with(&proxy, &["get", &by_name(&server), "--backoff", "0"]).succeeded(), "done");
    for arrival in server.arrivals() {
        assert_eq!(arrival.target, by_name(&server));
        assert_eq!(arrival.header("proxy-authorization"), Some("Basic bWU6cEBzcw=="));
    }
    assert!(server.span() > Duration::from_millis(500), "{:?}", server.span());
}

#[test]
fn the_proxy_sees_only_the_hosts_it_should_and_the_origin_never_sees_its_password() {
    let (home, server, plain) = (Home::new(), Server::builder().http2().start(), Server::start());
    let relay = Relay::to(server.address(), &[]);
    let variables = [
        ("HTTPS_PROXY", &*format!("me:pw@{}", relay.address)),
        ("NO_PROXY", "example.test, 127.0.0.0/8"),
        ("SSL_CERT_FILE", &text(server.ca_file())),
    ];
    home.run_with(&variables, &["get", &server.url("/")]).succeeded();
    home.run_with(&variables, &["get", &by_name(&plain)]).succeeded();
    home.run_with(&variables, &["get", &by_name(&server), "--proxy", "none"]).succeeded();
    assert_eq!(relay.asked(), [""; 0]);
    home.run_with(&variables, &["get", &by_name(&server)]).succeeded();
    let [head] = &relay.asked()[..] else { panic!("{:?}", relay.asked()) };
    assert!(head.starts_with(&format!("CONNECT localhost:{} ", server.address().port())), "{head}");
    assert!(head.contains("Basic bWU6cHc="), "{head}");
    assert!(server.arrivals().iter().all(|arrival| arrival.header("proxy-authorization").is_none()));
}

#[test]
fn a_proxys_refusal_is_final_but_its_failure_is_retried() {
    let (home, server) = (Home::new(), Server::builder().tls().start());
    let relay = Relay::to(server.address(), &[407, 403, 502]);
    let proxy = format!("http://me:SECRET@{}", relay.address);
    let args = ["get", &server.url("/"), "--no-verify", "--proxy", &proxy, "--backoff", "1ms", "-v"];
    home.run(&args).failed(1, "right user and password");
    home.run(&args).failed(1, "403 Forbidden");
    home.run(&args).succeeded();
    assert_eq!((relay.asked().len(), server.count()), (4, 1));
}

#[test]
fn each_socks_scheme_looks_the_name_up_where_it_says() {
    let (home, server) = (Home::new(), Server::start());
    for (proxy, asked) in [
        ("socks5h://me:pw@", "me:pw@localhost"),
        ("socks5://", "127.0.0.1"),
        ("socks4a://", "localhost"),
        ("socks4://", "127.0.0.1"),
    ] {
        let relay = Relay::to(server.address(), &[]);
        let variable = [("ALL_PROXY", &*format!("{proxy}{}", relay.address))];
        home.run_with(&variable, &["get", &by_name(&server)]).succeeded();
        assert_eq!(relay.asked(), [format!("{asked}:{}", server.address().port())]);
    }
    assert!(server.arrivals().iter().all(|arrival| arrival.target == "/item"));
}

#[test]
fn a_proxy_can_itself_speak_tls() {
    let (home, origin, proxy) = (Home::new(), Server::start(), Server::builder().http2().start());
    let args =
        ["get", &origin.url("/item"), "--proxy", &proxy.url(""), "--ca-bundle", &text(proxy.ca_file())];
    home.run(&args).succeeded();
    assert_eq!((&proxy.arrivals()[0].target, origin.count()), (&origin.url("/item"), 0));
}

#[test]
fn a_malformed_proxy_is_an_error_and_never_a_direct_connection() {
    let (home, server) = (Home::new(), Server::start());
    home.run_with(&[("HTTP_PROXY", "htp://me:SECRET@127.0.0.1")], &["get", &server.url("/")])
        .failed(2, "HTTP_PROXY");
    assert_eq!(server.count(), 0);
}

#[test]
fn under_cgi_a_callers_proxy_header_is_not_obeyed() {
    let (server, proxy) = (Server::start(), Server::start());
    let variables = [("HTTP_PROXY", &*proxy.url("")), ("REQUEST_METHOD", "GET")];
    Home::new().run_with(&variables, &["get", &server.url("/")]).succeeded();
    assert_eq!((server.count(), proxy.count()), (1, 0));
}
