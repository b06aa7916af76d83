"""Balance Gymnasium's CartPole by double Q-learning from a replay memory.

Q-learning can unlearn a good policy, so the greedy one is tried at intervals and the best is kept.
The figure of merit is its mean return over 100 new episodes, of at most 500 steps each.
"""

import collections

import _common as common
import gymnasium
import numpy as np

import kroton as kt

DISCOUNT, LOOK_AHEAD, BATCH, WIDTH = 0.99, 5, 128, 64
WARM_UP, EXPLORING, TRIAL_EVERY = 1000, 10_000, 1000  # In steps.
TRIAL_SEEDS, TEST_SEEDS = range(1000, 1030), range(2000, 2100)
SPREAD = np.array([1.0, 1.0, 0.1, 1.0], "float32")  # Of position, speed, angle and spin.
TRANSITION = np.dtype(
    [("state", "f4", 4), ("action", "i8"), ("reward", "f4"), ("later", "f4", 4), ("weight", "f4")]
)


def compile_agent(rng, steps):
    """The network, its greedy policy, and one step of learning from a batch of transitions."""
    network = kt.nn.Sequential(
        lambda state: state / SPREAD,
        *(kt.nn.Linear(4, WIDTH, rng=rng), kt.relu, kt.nn.Linear(WIDTH, WIDTH, rng=rng), kt.relu),
        kt.nn.Linear(WIDTH, 2, rng=rng),
    )
    params = network.parameters()
    lagging = {param: kt.shared(param.get_value()) for param in params}

    def error(state, action, reward, later, weight):
        outlook = network(later)
        target = reward + weight * kt.clone(outlook, lagging)[kt.argmax(outlook)]
        return kt.huber(network(state)[action], kt.zero_grad(target))

    batch = [kt.matrix(), kt.vector(dtype="int64"), kt.vector(), kt.matrix(), kt.vector()]
    loss = kt.vmap(error)(*batch).mean()
    updates = kt.optim.Adam(kt.optim.linear_decay(1e-3, steps, end=0.1)).updates(loss, params)
    updates |= {old: old + 0.01 * (param - old) for param, old in lagging.items()}
    state = kt.vector("state")
    act = kt.function([state], kt.argmax(network(state)))
    return network, lambda state: int(act(state)), kt.function(batch, updates=updates)


def transitions(policy, seed):
    """Play for ever. Each transition spans `LOOK_AHEAD` steps, or those left in its episode."""
    world, recent = gymnasium.make("CartPole-v1"), collections.deque()
    state, _ = world.reset(seed=seed)
    while True:
        action = policy(state)
        later, reward, fell, timed_out, _ = world.step(action)
        recent.append((state, action, reward))
        while len(recent) == LOOK_AHEAD or (recent and (fell or timed_out)):
            earned = sum(DISCOUNT**i * reward for i, (_, _, reward) in enumerate(recent))
            weight = 0 if fell else DISCOUNT ** len(recent)  # Running out of time is no failure.
            yield (*recent.popleft()[:2], earned, later, weight)
        state = world.reset()[0] if fell or timed_out else later


def mean_return(policy, seeds):
    world, total = gymnasium.make("CartPole-v1"), 0
    for seed in seeds:
        state, over = world.reset(seed=seed)[0], False
        while not over:
            state, reward, fell, timed_out, _ = world.step(policy(state))
            total, over = total + reward, fell or timed_out
    return total / len(seeds)


def main():
    parser = common.parser(__doc__, picture="dqn.png")
    parser.add_argument("--seed", type=common.positive, default=1, help="for the training (1)")
    options = parser.parse_args()
    steps, rng = 6000 if options.quick else 40_000, np.random.default_rng(options.seed)
    network, greedy, learn = compile_agent(rng, steps)

    def at_random(state):
        return int(rng.random() < 0.5)

    def exploring(state):
        return (at_random if rng.random() < max(1 - step / EXPLORING, 0.05) else greedy)(state)

    memory, experience, trials = (
        np.zeros(steps, TRANSITION),
        transitions(exploring, options.seed),
        {},
    )
    for step in range(steps):
        memory[step] = next(experience)
        if step >= WARM_UP:
            sample = memory[rng.integers(step + 1, size=BATCH)]
            learn(*(sample[field] for field in TRANSITION.names))
        if (step + 1) % TRIAL_EVERY == 0:
            trials[step + 1] = score = mean_return(greedy, TRIAL_SEEDS)
            print(f"step {step + 1}: mean return {score:.0f}", flush=True)
            if score == max(trials.values()):
                best = {param: param.get_value() for param in network.parameters()}
    for param, value in best.items():
        param.set_value(value)

    score, baseline = mean_return(greedy, TEST_SEEDS), mean_return(at_random, TEST_SEEDS)
    figure, axes = common.figure(size=(6, 3.5))
    axes.plot(list(trials), list(trials.values()), ".-", label="greedy policy")
    axes.axhline(475, color="tab:green", linestyle="--", label="solved")
    axes.axhline(baseline, color="gray", linestyle=":", label="random actions")
    axes.set(xlabel="steps", ylabel=f"mean return of {len(TRIAL_SEEDS)} episodes")
    axes.legend(loc="center right")
    common.save(figure, options.picture)
    common.report("mean return", score, "random actions", baseline)


if __name__ == "__main__":
    main()
