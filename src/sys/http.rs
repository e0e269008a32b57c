//! Plain HTTP over a Unix socket.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::Value;
use ureq::http::{HeaderValue, Method, Response};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport,
};
use ureq::{Agent, Body};
use url::{Position, Url};

use super::cancel::{Cancel, TICK};
use crate::text::duration;

pub struct Request {
    pub method: Method,
    /// With its query.
    pub path: String,
    pub accept: &'static str,
    pub content_type: &'static str,
    pub body: String,
}

const JSON: &str = "application/json";

impl Request {
    pub fn get(path: String) -> Self {
        Self { method: Method::GET, path, accept: JSON, content_type: JSON, body: String::new() }
    }

    pub fn with_body(method: Method, path: String, body: &Value) -> Self {
        Self { method, body: body.to_string(), ..Self::get(path) }
    }
}

/// Sends one request over `stream`, for the path and query of `url`.
/// `max_silence` and `cancel` hold for reading the body too.
pub fn send(
    stream: UnixStream,
    request: &Request,
    url: &Url,
    max_silence: Duration,
    cancel: &Cancel,
) -> Result<Response<Body>> {
    stream.set_read_timeout(Some(TICK))?;
    stream.set_write_timeout(Some(TICK))?;
    let warnings = Arc::default();
    let socket = Socket {
        stream: Arc::new(stream),
        max_silence,
        cancel: cancel.clone(),
        warnings: Arc::clone(&warnings),
    };
    let config = Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
    let config = config.user_agent(concat!("kubectl-yconverge/", env!("CARGO_PKG_VERSION"))).build();
    let agent = Agent::with_parts(config, socket, DefaultResolver::default());
    // The host is only a header, and one that `kubectl proxy` accepts.
    let head = ureq::http::Request::builder()
        .method(&request.method)
        .uri(format!("http://127.0.0.1{}", &url[Position::BeforePath..Position::AfterQuery]))
        .header("Accept", request.accept);
    let mut response = if request.body.is_empty() {
        agent.run(head.body(())?)?
    } else {
        agent.run(head.header("Content-Type", request.content_type).body(&request.body)?)?
    };
    for warning in warnings.lock().drain(..) {
        response.headers_mut().append("Warning", warning);
    }
    Ok(response)
}

#[derive(Clone, Debug)]
struct Socket {
    stream: Arc<UnixStream>,
    max_silence: Duration,
    cancel: Cancel,
    /// These headers go around ureq, which takes at most 128. The server sends one for each unknown field.
    warnings: Arc<Mutex<Vec<HeaderValue>>>,
}

impl Socket {
    /// Repeats a read or write that gives up after a `TICK`, to look for a cancellation in between.
    fn retry_until_timeout(
        &self,
        mut transfer: impl FnMut(&UnixStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        use io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
        let began = Instant::now();
        loop {
            self.cancel.check().map_err(io::Error::other)?;
            match transfer(&self.stream) {
                Err(error) if !matches!(error.kind(), WouldBlock | TimedOut | Interrupted) => {
                    return Err(error);
                }
                Err(_) if began.elapsed() > self.max_silence => {
                    return Err(io::Error::other(format!(
                        "no answer within {}",
                        duration::show(self.max_silence)
                    )));
                }
                Err(_) => {}
                Ok(length) => return Ok(length),
            }
        }
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry_until_timeout(|mut stream| stream.read(buffer))
    }
}

impl Connector for Socket {
    type Out = SocketTransport;

    fn connect(&self, details: &ConnectionDetails, _: Option<()>) -> Result<Option<Self::Out>, ureq::Error> {
        let buffers =
            LazyBuffers::new(details.config.input_buffer_size(), details.config.output_buffer_size());
        Ok(Some(SocketTransport { socket: BufReader::new(self.clone()), buffers, is_in_body: false }))
    }
}

#[derive(Debug)]
struct SocketTransport {
    socket: BufReader<Socket>,
    buffers: LazyBuffers,
    is_in_body: bool,
}

impl Transport for SocketTransport {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, _: NextTimeout) -> Result<(), ureq::Error> {
        let mut rest = &self.buffers.output()[..amount];
        while !rest.is_empty() {
            rest = &rest[self.socket.get_ref().retry_until_timeout(|mut stream| stream.write(rest))?..];
        }
        Ok(())
    }

    fn await_input(&mut self, _: NextTimeout) -> Result<bool, ureq::Error> {
        let mut head = Vec::new();
        while !self.is_in_body {
            let mut line = Vec::new();
            self.is_in_body = self.socket.read_until(b'\n', &mut line)? <= "\r\n".len();
            match line.strip_prefix(b"Warning:") {
                Some(text) => {
                    self.socket.get_ref().warnings.lock().extend(HeaderValue::from_bytes(text.trim_ascii()))
                }
                None => head.extend(line),
            }
        }
        let length = head.as_slice().chain(&mut self.socket).read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(length);
        Ok(length > 0)
    }

    /// A connection serves one request, as the next costs only microseconds.
    fn is_open(&mut self) -> bool {
        false
    }
}
