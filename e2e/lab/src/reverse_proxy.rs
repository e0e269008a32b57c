//! An HTTP reverse proxy on 127.0.0.1, such as Rancher's, where a test decides on each request.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::{io, thread};

use serde_json::Value;

use crate::api::Api;
use crate::ports::listen;
use crate::{Lab, Running};

type Handler = Arc<dyn Fn(Exchange) + Send + Sync>;

/// It speaks plain HTTP, where kubectl sends no credentials, and logs in as the lab's user itself.
pub struct ReverseProxy {
    port: u16,
    handler: Arc<Mutex<Handler>>,
}

/// A request that waits for its answer. Dropping it cuts the connection.
pub struct Exchange {
    /// Such as `GET`.
    pub method: String,
    /// With the query, and without the prefix.
    pub path: String,
    headers: Vec<String>,
    body: Vec<u8>,
    client: TcpStream,
    api: Api,
}

/// The requests that [`ReverseProxy::intercept`] holds back.
pub struct Intercepted(Receiver<Exchange>);

impl Lab {
    /// From now on the plugin finds the cluster under `prefix`, such as `/clusters/a` or ``.
    /// Any other path gets a web server's 404.
    pub fn reverse_proxy(&self, prefix: &'static str) -> ReverseProxy {
        let (listener, port) = listen();
        let mut api = self.cluster().api.clone();
        self.edit_kubeconfig(|config| {
            api.token = config["users"][0]["user"]["token"].as_str().unwrap().into();
            config["clusters"][0]["cluster"] =
                serde_json::json!({"server": format!("http://127.0.0.1:{port}{prefix}")});
        });
        let handler = Arc::new(Mutex::new(Arc::new(Exchange::forward) as Handler));
        let shared = Arc::downgrade(&handler);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(handler) = shared.upgrade().map(|handler| handler.lock().unwrap().clone()) else {
                    return;
                };
                let api = api.clone();
                thread::spawn(move || match Exchange::read(client, api) {
                    Ok(exchange) if !exchange.path.starts_with(prefix) => exchange.reply_not_found(),
                    Ok(exchange) => {
                        handler(Exchange { path: exchange.path[prefix.len()..].into(), ..exchange })
                    }
                    Err(_) => {}
                });
            }
        });
        ReverseProxy { port, handler }
    }
}

impl ReverseProxy {
    /// From now on `handler` gets every request, each on a thread of its own.
    pub fn handle(&self, handler: impl Fn(Exchange) + Send + Sync + 'static) {
        *self.handler.lock().unwrap() = Arc::new(handler);
    }

    /// Holds back the requests that `wanted` picks, for as long as the result is kept.
    pub fn intercept(&self, wanted: impl Fn(&Exchange) -> bool + Send + Sync + 'static) -> Intercepted {
        let (sender, receiver) = mpsc::channel();
        self.handle(move |exchange| {
            if !wanted(&exchange) {
                exchange.forward();
            } else if let Err(mpsc::SendError(exchange)) = sender.send(exchange) {
                exchange.forward();
            }
        });
        Intercepted(receiver)
    }
}

impl Drop for ReverseProxy {
    fn drop(&mut self) {
        self.handler = Arc::new(Mutex::new(Arc::new(drop)));
        // Wakes the listener, so that it sees that it is closed.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

impl Intercepted {
    /// The next request, or `None` if `run` ends first.
    #[track_caller]
    pub fn next_of(&self, run: &mut Running) -> Option<Exchange> {
        let mut exchange = None;
        crate::eventually("the run has ended or sent the request", || {
            exchange = self.0.try_recv().ok();
            exchange.is_some() || !run.is_running()
        });
        exchange
    }
}

impl Exchange {
    fn read(client: TcpStream, api: Api) -> io::Result<Exchange> {
        let mut reader = BufReader::new(&client);
        let mut headers: Vec<String> =
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let first = headers.first().cloned().unwrap_or_default();
        let [method, path, _] = first.split(' ').collect::<Vec<_>>()[..] else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let length = headers.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body)?;
        headers.retain(|line| {
            ["Accept:", "Content-Type:", "User-Agent:", "Impersonate-"]
                .iter()
                .any(|name| line.starts_with(name))
        });
        Ok(Exchange { method: method.into(), path: path.into(), headers, body, client, api })
    }

    /// Whether it could change the cluster.
    pub fn is_write(&self) -> bool {
        let is_dry_run =
            self.path.contains("dryRun=") || self.method == "DELETE" && self.json()["dryRun"][0] == "All";
        self.method != "GET" && !is_dry_run
    }

    /// Whether it starts a watch.
    pub fn is_watch(&self) -> bool {
        self.path.contains("watch=true")
    }

    /// The body, or null if that is no JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// Passes it on to the API server, and the answer back.
    pub fn forward(self) {
        let _ = self.relay(&self.client);
        let _ = self.client.shutdown(Shutdown::Both);
    }

    /// Passes it on to the API server, and keeps the client waiting.
    pub fn forward_unanswered(&self) {
        let _ = self.relay(io::sink());
    }

    /// Answers it, with no word to the API server.
    pub fn reply(mut self, code: u16, headers: &[&str], body: &str) {
        let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
        let _ = write!(self.client, "HTTP/1.1 {code} -\r\nConnection: close\r\n{headers}\r\n{body}");
    }

    /// Answers as a web server does for a path that it does not know.
    pub fn reply_not_found(self) {
        self.reply(404, &["Content-Type: text/html"], "<html><body><h1>404 Not Found</h1></body></html>");
    }

    /// The answer is passed on byte for byte, so that a watch streams.
    fn relay(&self, mut answer: impl Write) -> io::Result<u64> {
        let Exchange { method, path, headers, body, api, .. } = self;
        let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
        let head = format!(
            "{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {}\r\n\
             Connection: close\r\nContent-Length: {}\r\n{headers}\r\n",
            api.token,
            body.len()
        );
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, api.port))?;
        server.write_all(&[head.as_bytes(), body].concat())?;
        io::copy(&mut server, &mut answer)
    }
}
