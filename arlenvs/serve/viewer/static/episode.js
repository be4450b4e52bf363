// One episode, turn by turn.
import { address, episodeAddress, listQuery } from "./address.js";
import { callCards } from "./calls.js";
import { h } from "./dom.js";
import { envName } from "./format.js";
import { endCard, outcomeCard, turnCard } from "./turns.js";
import { heading, pageOf, placeText, stepper, trailTo } from "./widgets.js";

function episodeHeading(query, row, around) {
  const to = (other) => other && episodeAddress(query, other);
  const title = [row.task, " ", h("small", `sample ${row.sample} · ${envName(row.env)}`)];
  return heading(title, stepper(to(around.previous), placeText(around), to(around.next)));
}

function episodeTurns(query, episode) {
  const calls = callCards(episode);
  const toTurn = (index) => address("episode", { ...query, turn: index + 1 });
  const cards = (_, index) => [calls[index], turnCard(episode, index, toTurn(index))];
  return [outcomeCard(episode, null, toTurn), episode.turns.map(cards), calls.at(-1), endCard(episode)];
}

export async function episodeView(source, { turn, ...query }) {
  const { episode, playing, trainings, ...around } = await source.ask("episode", query);
  const list = address("run", { ...listQuery(query), page: pageOf(around.place) });
  return {
    trail: [...trailTo(query.run, trainings, list), [episode.row.task]],
    // In a run that is playing, the last episode gets a next one, and a judge's rewards come late.
    // One that ended in an error may be played again at any time.
    follows: playing || episode.row.outcome === "error" || episode.rewards.some((part) => part.total === null),
    place: episodeAddress(query, episode.row),
    turn,
    parts: [
      [episodeHeading, query, episode.row, around],
      [episodeTurns, query, episode],
    ],
  };
}
