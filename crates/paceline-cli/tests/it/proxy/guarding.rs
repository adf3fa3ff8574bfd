//! The proxy is no open relay, and keeps its keys.

use paceline_mock::{Answer, Server};

use super::{Home, Proxy, targets};

const TOKEN: &str = "SECRET-0123456789abcdef";

#[test]
fn a_foreign_host_is_refused_on_a_connection_that_has_named_the_proxy() {
    let server = Server::start();
    let proxy = Proxy::to(&server, &[]);
    let mut socket = super::connect(proxy.address);
    let heads = ["localhost", "rebound.example", "rebound.example", "localhost\r\nConnection: close"]
        .map(|host| format!("HEAD / HTTP/1.1\r\nHost: {host}\r\n\r\n"));
    std::io::Write::write_all(&mut socket, heads.concat().as_bytes()).unwrap();
    let replies = std::io::read_to_string(socket).unwrap();
    let statuses: Vec<_> = replies.lines().filter_map(|line| line.strip_prefix("HTTP/1.1 ")).collect();
    assert_eq!(statuses, ["200 OK", "403 Forbidden", "403 Forbidden", "200 OK"]);
    assert_eq!(server.count(), 2);
}

#[test]
fn foreign_hosts_and_web_pages_are_refused() {
    let server = Server::start();
    let proxy = Proxy::to(&server, &[]);
    for line in [
        "Host: rebound.example",
        "Host: localhost.example:8080",
        "Host: 0.0.0.0:8080",
        "Host: [::ffff:127.0.0.1]",
        "Origin: https://site.example",
        "Origin: http://127.0.0.1:1",
        "Origin: null",
        "Sec-Fetch-Site: cross-site",
        "Sec-Fetch-Site: same-site",
    ] {
        proxy.ask("GET /", &[line]).refused(403, "forbidden");
        proxy.ask_admin("/metrics", &[line]).refused(403, "forbidden");
    }
    proxy.ask("GET /", &["Host: localhost", "Host: rebound.example"]).refused(400, "invalid");
    assert_eq!(server.count(), 0);
    let own_origin = format!("Origin: http://{}", proxy.address);
    for line in
        ["Host: LOCALHOST:1", "Host: [::1]:1", "Sec-Fetch-Site: none", "Sec-Fetch-Mode: cors", &own_origin]
    {
        assert_eq!(proxy.ask("GET /", &[line]).status, 200, "{line}");
    }
}

#[test]
fn a_caller_cannot_pick_another_upstream() {
    let (server, other) = (Server::start(), Server::start());
    let proxy = Proxy::to(&server, &[]);
    let there = other.address();
    proxy.ask(&format!("CONNECT {there}"), &[]).refused(405, "invalid");
    proxy.ask("TRACE /", &[]).refused(405, "invalid");
    proxy.ask(&format!("GET http://{there}/x"), &[]).refused(403, "forbidden");
    proxy.ask(&format!("GET //{there}/x"), &[&format!("Host: {there}")]);
    proxy.ask(&format!("GET /@{there}/x"), &[]);
    assert_eq!((server.count(), other.count()), (2, 0));
}

#[test]
fn a_caller_cannot_climb_out_of_the_upstreams_path() {
    let server = Server::start();
    let proxy = Proxy::start(Home::new(), &[], &["--to", &server.url("/public")]);
    for climb in
        ["/..", "/../x", "/%2e%2E/x", "/.%2e/x", "/..\\x", "/a\\..\\..\\x", "/..%2fx", "/..%5Cx", "/..;/x"]
    {
        proxy.ask(&format!("GET {climb}"), &[]).refused(400, "invalid");
    }
    assert_eq!(proxy.ask("GET /a..b", &[]).status, 200);
    assert_eq!(targets(&server), ["/public/a..b"]);
}

#[test]
fn a_token_is_required_once_set_and_never_reaches_the_upstream() {
    let server = Server::start();
    let flags = ["--to", &server.url(""), "--allow-host", "pace.internal"];
    let proxy = Proxy::start(Home::new(), &[("PACELINE_PROXY_TOKEN", TOKEN)], &flags);
    for wrong in ["Accept: */*", "Paceline-Token: ", "Authorization: Bearer SECRET-0123456789abcde"] {
        proxy.ask("GET /", &[wrong]).refused(401, "unauthorized");
        proxy.ask_admin("/metrics", &[wrong]).refused(401, "unauthorized");
    }
    assert_eq!((server.count(), proxy.ask_admin("/health", &[]).status), (0, 200));
    for place in ["Paceline-Token:", "Authorization: Bearer", "Proxy-Authorization: Bearer", "X-Api-Key:"] {
        assert_eq!(
            proxy.ask("GET /", &[&format!("{place} {TOKEN}"), "Host: pace.internal:8080"]).status,
            200
        );
    }
    proxy.ask("GET /", &[&format!("Paceline-Token: {TOKEN}"), "Authorization: Bearer mine"]);
    assert!(!format!("{:?}", server.arrivals()).contains("SECRET"));
    assert_eq!(server.arrivals()[4].header("authorization"), Some("Bearer mine"));
}

#[test]
fn a_key_that_the_proxy_adds_is_in_no_error_log_or_metric() {
    // Bound but not listening, so that connections are refused.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let (rude, untrusted) =
        (Server::builder().always(Answer::hang_up()).start(), Server::builder().tls().start());
    for upstream in [format!("http://{}", closed.local_addr().unwrap()), rude.url(""), untrusted.url("")] {
        let to = format!("{upstream}/?key={{env.KEY}}");
        let flags = ["-v", "--max-retries", "1", "--to", &to, "-H", "Authorization: Bearer {env.KEY}"];
        let proxy = Proxy::start(Home::new(), &[("KEY", "SECRET")], &flags);
        let reply = proxy.ask("GET /x", &[]);
        let shown =
            [reply.head.clone(), reply.text(), proxy.ask_admin("/metrics", &[]).text(), proxy.into_log()];
        assert!(reply.status == 502 && !shown.concat().contains("SECRET"), "{shown:?}");
    }
    assert_eq!(rude.arrivals()[0].header("authorization"), Some("Bearer SECRET"));
}

#[test]
fn an_unsafe_or_mistaken_set_up_does_not_start() {
    let (server, home) = (Server::start(), Home::new());
    let (to, address) = (server.url(""), server.address().to_string());
    home.write("short", "SECRET\n");
    for (flags, saying) in [
        (&["--listen", "0.0.0.0:0"][..], "need a token"),
        (&["--admin", "[::]:0"], "need a token"),
        (&["--allow-host", "pace.internal"], "needs a token"),
        (&["--token-file", "short"], "16 or more"),
        (&["-H", "SECRET"], "'Name: value'"),
        (&["-H", "X-Key: SECRET\nX: y"], "line break"),
        (&["-H", "X-Key: {env.MISSING}"], "MISSING is not set"),
        (&["-H", "Content-Length: 1"], "cannot add"),
        (&["--to", &format!("http://me:SECRET@{address}")], "user or password"),
        (&["--to", &address], "must start with http"),
        (&["--listen", &address], "leads back"),
        (&["--admin", &address], "cannot listen"),
    ] {
        home.run(&[&["proxy", "--to", &to, "--listen", "0"], flags].concat()).failed(2, saying);
    }
    home.run(&["proxy"]).failed(2, "--to URL");
    for (routes, saying) in [
        (format!("api = '{to}'"), "is a path"),
        (format!("'/a' = '{to}'\n'/a/' = '{to}'"), "twice"),
        (format!("'/a' = {{ to = '{to}', rate = '1/s' }}"), "default.hosts"),
        (format!("'/a' = {{ to = '{to}', headers = 'SECRET' }}"), "write `headers`"),
    ] {
        home.write("paceline.toml", format!("[default.routes]\n{routes}"));
        home.run(&["proxy", "--listen", "0"]).failed(2, saying);
    }
    assert_eq!(server.connections(), 0);
}

#[test]
fn neither_the_token_nor_a_callers_own_key_is_in_any_error_log_or_metric() {
    let answers = [Answer::hang_up(), Answer::stall(), Answer::redirect(302, "/"), Answer::retry_after(3000)];
    let server = Server::builder().script(answers).start();
    let flags = ["-v", "--to", &server.url(""), "--timeout", "500ms", "--split-by-header", "x-api-key"];
    let proxy = Proxy::start(Home::new(), &[("PACELINE_PROXY_TOKEN", TOKEN)], &flags);
    let token = format!("Paceline-Token: {TOKEN}");
    let own = [&*token, "X-Api-Key: SECRET", "Cookie: id=SECRET"];

    let mut replies: Vec<_> = (0..5).map(|_| proxy.ask("POST /?key=SECRET", &own)).collect();
    replies.push(proxy.ask("GET /..?key=SECRET", &own));
    replies.push(proxy.ask(&format!("GET http://me:SECRET@{}/?key=SECRET", server.address()), &own));
    replies.push(proxy.ask("GET /", &["Authorization: Bearer SECRET"]));
    replies.push(proxy.ask_admin("/metrics", &[&token]));
    let statuses: Vec<_> = replies.iter().map(|reply| reply.status).collect();
    assert_eq!(statuses, [502, 504, 302, 429, 429, 400, 403, 401, 200]);
    let shown: String = replies.iter().map(|reply| reply.text() + &reply.head).collect();
    let shown = shown + &proxy.into_log();
    assert!(!shown.contains("SECRET"), "{shown}");
}
