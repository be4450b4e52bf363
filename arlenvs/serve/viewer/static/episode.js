// One episode, turn by turn.
import { address, episodeAddress, listQuery } from "./address.js";
import { callCards } from "./calls.js";
import { h } from "./dom.js";
import { envName, runName } from "./format.js";
import { endCard, outcomeCard, turnCard } from "./turns.js";
import { heading, pageOf, placeText, stepper } from "./widgets.js";

function episodeHeading(query, row, around) {
  const to = (other) => other && episodeAddress(query, other);
  const title = [row.task, " ", h("small", `sample ${row.sample} · ${envName(row.env)}`)];
  return heading(title, stepper(to(around.previous), placeText(around), to(around.next)));
}

function episodeTurns(query, episode) {
  const calls = callCards(episode);
  const cards = (_, index) => [calls[index], turnCard(episode, index, address("episode", { ...query, turn: index + 1 }))];
  return [outcomeCard(episode), episode.turns.map(cards), calls.at(-1), endCard(episode)];
}

export async function episodeView(source, { turn, ...query }) {
  const { episode, playing, ...around } = await source.ask("episode", query);
  const list = address("run", { ...listQuery(query), page: pageOf(around.place) });
  return {
    trail: [[runName(query.run), list], [episode.row.task]],
    // In a run that is playing, the last episode gets a next one, and a judge's rewards come late.
    follows: playing || episode.rewards.some((part) => part.total === null),
    place: episodeAddress(query, episode.row),
    turn,
    parts: [
      [episodeHeading, query, episode.row, around],
      [episodeTurns, query, episode],
    ],
  };
}
