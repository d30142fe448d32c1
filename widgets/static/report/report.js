// The report's script: a shell that fills the page, with a player behind it.

import { Shell } from "../shell.js";
import { Address } from "./address.js";
import { Player } from "./player.js";
import { readRecord } from "./records.js";

async function openReport() {
  const index = await readRecord("index");
  let answered = Promise.resolve(); // each event waits for the one before it, which may be unpacking a record
  const inTurn = (act) => (answered = answered.then(act).catch(reportError));
  const arrive = () =>
    inTurn(async () => {
      await player.open(address.read());
      address.ledTo(player.place);
    });
  const send = (event, topic) =>
    inTurn(async () => {
      // The slider counts the stops, so that it cannot rest between two.
      await player.take(topic === "seek" ? ["do", "seek", index.order[event[2]]] : event);
      address.write(player.place, topic !== undefined);
    });
  const address = new Address(arrive);
  arrive();
  const panels = ["tools", "passes", "graph", "inspector", "charts", "status"];
  const shell = new Shell(document.body, { panels, commands: index.commands, send });
  const player = new Player(index, shell);
  shell.focus();
}

openReport();
