// The report's script: a shell that fills the page, with a player behind it.

import { Shell } from "../shell.js";
import { Player } from "./player.js";
import { readRecord } from "./records.js";

async function openReport() {
  const index = await readRecord("index");
  let answered; // each event waits for the one before it, which may be unpacking a record
  const send = (event) => (answered = answered.then(() => player.take(event)).catch(reportError));
  const panels = ["tools", "passes", "graph", "inspector", "charts", "status"];
  const shell = new Shell(document.body, { panels, commands: index.commands, send });
  const player = new Player(index, shell);
  shell.show({ notice: index.notice });
  shell.focus();
  answered = player.open();
}

openReport();
