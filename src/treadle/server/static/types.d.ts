// The shapes that the server's routes give. /v1/openapi.json describes each field.

interface Window {
  signInSecret?: URLSearchParams;
}

type Child = Node | string | number | false | null | undefined | Child[];
type Status = "waiting" | "working" | "done" | "failed" | "stopped" | "new";

/** Rendered Markdown: text, or an element with its attributes and children. */
type Markup = string | { tag: string; attributes?: Record<string, string>; children?: Markup[] };
/** A line of code, as pairs of a style and its text. */
type Spans = [string, string][];

interface Summary {
  id: string;
  revision: number;
  title: string;
  status: Status;
  activity: string;
  branch: string | null;
  worktree: boolean;
  cost: number | null;
  updated: number;
  check: { command: string; passed: boolean | null } | null;
  loaded: boolean;
  requests: string[];
  excerpt: string;
}

interface Overview {
  sessions: Summary[];
  total: number;
  project: { name: string; root: string; branch: string | null; git: boolean; mode: string };
}

interface Todo {
  content: string;
  status: "pending" | "in_progress" | "completed";
}

interface FileChange {
  path: string;
  status: string;
  added?: number | null;
  removed?: number | null;
}

interface Call {
  kind: string;
  title: string;
  subject: string;
  state: "pending" | "running" | "ok" | "error" | "denied" | "interrupted";
  summary?: string;
  tail?: string;
  exit_code?: number;
  added?: number;
  removed?: number;
}

interface Item {
  index: number;
  type: "prompt" | "reply" | "thinking" | "call" | "agent" | "notice" | "check" | "files" | "divider";
  time?: number;
  text?: string;
  markup?: Markup[];
  tone?: string;
  live?: boolean;
  images?: number;
  prompt?: number;
  call?: Call;
  steps?: Call[];
  title?: string;
  files?: FileChange[];
  turn?: string;
}

interface Picture {
  media_type: string;
  data: string;
}

interface ItemDetails {
  input: Record<string, unknown>;
  output: string;
  diff: string;
  images: Picture[];
}

interface ReviewRequest {
  id: string;
  step: string;
  action: string;
  payload: Record<string, unknown>;
  summary: string;
  risk: string;
  agent: string | null;
  details: Record<string, any>;
}

interface Task {
  id: string;
  kind: "command" | "agent";
  description: string;
  state: string;
  addresses: string[];
}

interface Waiting {
  id: string;
  text: string;
  images: number;
  state: "steering" | "queued" | "paused" | "held";
}

interface View {
  summary: Summary;
  epoch: number;
  items: Item[];
  total: number;
  partial: boolean;
  files_revision: number;
  model: string | null;
  mode: string;
  effort: string | null;
  context_tokens: number;
  requests: ReviewRequest[];
  todos: Todo[];
  tasks: Task[];
  waiting: Waiting[];
  footer: string[];
  unfinished: boolean;
  attempts: boolean;
}

interface Choice {
  arguments: string;
  label: string;
  detail?: string;
  current?: boolean;
}

interface Answer {
  text: string;
  format: "text" | "markdown" | "diff";
  choices: Choice[];
  draft: string;
  multiple: boolean;
  edit: string | null;
  session: { id: string } | null;
}

/** What the user has written. `images` are keys in the image store. */
interface Draft {
  text: string;
  images: string[];
}

interface Outgoing extends Draft {
  key: string;
  session: string;
  time: number;
  options: Record<string, unknown>;
}

interface Hunk {
  id?: string;
  old_start: number;
  new_start: number;
  lines: string[];
  kept?: boolean;
}

interface FileDiff extends FileChange {
  id?: string;
  hunks: Hunk[];
  /** Of the file, in lines, once that is known. */
  length?: number;
  note?: string;
  kept?: boolean;
  uncertain?: string;
}

/** One line of a diff. `changed` is the part that differs from the line that it replaces. */
interface DiffLine {
  sign: string;
  text: string;
  old: number | null;
  new: number | null;
  changed?: [number, number];
  spans?: Spans;
}

interface LineComment {
  id: string;
  path: string;
  side: "old" | "new";
  first: number;
  last: number;
  quote: string[];
  text: string;
  editing: boolean;
  time: number;
}

interface Attempt {
  number: number;
  model: string;
  state: string;
  reason: string;
  answer: string;
  usage: { cost: number | null };
  seconds: number;
  added: number;
  removed: number;
  changed_tests: string[];
}

interface Race {
  id: string;
  check: string;
  applied: number | null;
  attempts: Attempt[];
}

/** A part of the page that follows a session's view. */
interface Pane {
  element: HTMLElement;
  update(view: View): void;
}
