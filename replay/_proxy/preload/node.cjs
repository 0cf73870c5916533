// What a Node program runs at start-up when a run has started it.
//
// Node's HTTP clients ignore the proxy variables, so their connections are led to the proxy here,
// and the program's own children are kept in the run. Other connections are left alone, and the run
// is told of them.
"use strict";

const childProcess = require("node:child_process");
const channels = require("node:diagnostics_channel");
const fs = require("node:fs");
const net = require("node:net");
const path = require("node:path");

const HANDOVER = "_REPLAY_PROXY";
const PROXY_HOST = "127.0.0.1";
const HTTP_MODULES = /node:(_http_agent|_http_client|https|internal\/http2\/core):/;

const handedOver = process.env[HANDOVER];
// What `environment.for_child` handed over.
const handover = handedOver && JSON.parse(handedOver);

// Add a line to the log that `environment.program_log` describes.
function tellRun(...words) {
  try {
    fs.appendFileSync(handover.log, `${words.join("\t")}\n`);
  } catch {
    // The run's process has ended.
  }
}

// Whether the caller is one of Node's own HTTP clients.
function isCalledByHttpModule() {
  const { stackTraceLimit, prepareStackTrace } = Error;
  Error.stackTraceLimit = 12;
  Error.prepareStackTrace = (_, frames) => frames.map((frame) => `${frame.getFileName()}:`).join();
  const files = new Error().stack;
  Object.assign(Error, { stackTraceLimit, prepareStackTrace });
  return HTTP_MODULES.test(files);
}

function redirectConnections() {
  // undici, which is behind fetch, announces each connection just before it makes it.
  let announced = null;
  channels.subscribe("undici:client:beforeConnect", ({ connectParams }) => {
    announced = connectParams;
    queueMicrotask(() => (announced = null));
  });

  const connect = net.Socket.prototype.connect;
  net.Socket.prototype.connect = function (...args) {
    // `net.connect` passes its arguments on as one array.
    const [options, callback] = Array.isArray(args[0]) ? args[0] : net._normalizeArgs(args);
    const isHttp = announced !== null || isCalledByHttpModule();
    announced = null;
    const host = options.host || "localhost";
    const isProxy = host === PROXY_HOST && Number(options.port) === handover.port;
    if (isProxy || options.path) return connect.apply(this, args);

    const address = `${net.isIPv6(host) ? `[${host}]` : host}:${options.port}`;
    if (!isHttp) {
      tellRun("connect", address);
      return connect.apply(this, args);
    }
    // Written to the descriptor, so that it comes before the TLS handshake and outside it.
    this.prependOnceListener("connect", () => {
      fs.writeSync(this._handle.fd, `REPLAY ${handover.token} ${address}\n`);
    });
    const toProxy = { ...options, host: PROXY_HOST, port: handover.port, localAddress: undefined };
    return connect.call(this, toProxy, callback ?? undefined);
  };
}

// Tell the run of the program that `command` starts, and return its name.
function reportProgram(command, args) {
  const [word, ...rest] = String(command).trim().split(" ");
  const program = word.includes("=") ? "sh" : path.basename(word); // KEY=value may be a credential.
  if (/[;|`\n]|\$\(|&&|& /.test(command)) tellRun("start", "sh");
  tellRun("start", program, ...[...rest, ...args].filter((arg) => /^--?[A-Za-z-]{1,20}$/.test(arg)));
  return program;
}

function isAllowed(program) {
  return handover.allowed.some((allowed) => {
    const pattern = allowed.replace(/[^\w*]/g, "\\$&").replaceAll("*", ".*");
    return new RegExp(`^${pattern}$`).test(program);
  });
}

// The environment for a child of this program, given the one that it asked for.
function environmentFor(command, args, own) {
  let changes = HANDOVER in own ? handover.before : {};
  if (!isAllowed(reportProgram(command, args))) {
    changes = { ...handover.changes, [HANDOVER]: handedOver };
    for (const [name, [first, separator]] of Object.entries(handover.prefixes)) {
      if (own[name]?.includes(first)) continue;
      changes[name] = [first, own[name]].filter(Boolean).join(separator);
    }
  }
  return Object.fromEntries(Object.entries({ ...own, ...changes }).filter(([, v]) => v != null));
}

function followChildren() {
  // Every asynchronous way to start a child ends here.
  const spawn = childProcess.ChildProcess.prototype.spawn;
  childProcess.ChildProcess.prototype.spawn = function (options) {
    const pairs = (options.envPairs ?? []).map((pair) => pair.split(/=(.*)/s, 2));
    const command = options.shell ? options.args.at(-1) : options.file;
    const args = options.shell ? [] : (options.args ?? []);
    const environment = environmentFor(command, args, Object.fromEntries(pairs));
    options.envPairs = Object.entries(environment).map((pair) => pair.join("="));
    return spawn.call(this, options);
  };

  for (const name of ["spawnSync", "execSync", "execFileSync"]) {
    const original = childProcess[name];
    childProcess[name] = (command, ...rest) => {
      const lists = rest.filter(Array.isArray);
      const options = rest.find((each) => each && !Array.isArray(each)) ?? {};
      const env = environmentFor(command, lists.flat(), options.env ?? process.env);
      return original(command, ...lists, { ...options, env });
    };
  }
  require("node:module").syncBuiltinESMExports();
}

if (handover) {
  if (process.platform !== "win32") redirectConnections();
  followChildren();
}
