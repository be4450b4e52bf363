from . import rewards as rewards
from .agents.agent import Agent as Agent
from .agents.task import AgentTask as AgentTask
from .analysis.statistics import mean_interval as mean_interval
from .chat.chat import Chat as Chat
from .conformance import check as check
from .core.env import Env as Env, Options as Options
from .core.prompt import Exchange as Exchange, Parsed as Parsed, Prompt as Prompt, View as View
from .core.registry import register as register
from .core.types import (
    Advice as Advice,
    Episode as Episode,
    Message as Message,
    ModelCall as ModelCall,
    Reply as Reply,
    Start as Start,
    Step as Step,
    Task as Task,
    Tool as Tool,
    ToolCall as ToolCall,
    Turn as Turn,
    Usage as Usage,
)
from .datasets.tables import read_table as read_table
from .envs.remote.env import connect as connect
from .errors import (
    BackendError as BackendError,
    BuiltinDataWarning as BuiltinDataWarning,
    ContextOverflowError as ContextOverflowError,
    DataError as DataError,
    FatalBackendError as FatalBackendError,
    MissingExtraError as MissingExtraError,
    OptionError as OptionError,
)
from .exports.episodes import export as export
from .exports.tasks import write_tasks as write_tasks
from .policies.base import Policy as Policy
from .policies.endpoint import Endpoint as Endpoint
from .policies.expert import Expert as Expert
from .rollout.rollout import continue_episode as continue_episode, run_episode as run_episode
from .rollout.spec import task_pool as task_pool
from .runs.branch import branch as branch
from .runs.compare import compare as compare
from .runs.diagnose import diagnose as diagnose
from .runs.evaluate import collect as collect, evaluate as evaluate
from .runs.replay import replay as replay
from .runs.run import Run as Run
from .runs.score import score as score
from .workspaces.interface import (
    CommandResult as CommandResult,
    Workspace as Workspace,
    WorkspaceLimits as WorkspaceLimits,
)

__version__: str
