"""The words that structure alone cannot stand in for, such as "Task 2" against "Phase 2".

A plan in a language that is missing here is still read by its structure, and the doubt is reported.
"""

import re
from typing import Literal

Kind = Literal["task", "step", "phase", "other"]
Role = Literal["commands", "criteria", "later", "tests", "done", "optional", "context", "work"]

NOT_WORK: frozenset[Role] = frozenset({"criteria", "later", "commands"})  # even with checkboxes
BACKGROUND = NOT_WORK | {"context", "tests"}

_NUMBERED: dict[Kind, str] = {
    "task": "task t todo ticket aufgabe tâche tache tarea tarefa attività compito taak zadanie úkol uppgift "
    "görev tugas задача задание завдання 任务 任務 タスク 作業 작업 태스크 مهمة المهمة कार्य",
    "step": "step story us iteration commit pr schritt étape paso passo stap krok steg adım langkah bước "
    "шаг крок 步骤 步驟 步 ステップ 手順 스텝 خطوة الخطوة",
    "phase": "phase m milestone stage sprint session week day chunk wave batch epic meilenstein woche "
    "jalon semaine fase etapa hito semana día dia bloque faza etap aşama tahap đoạn этап фаза спринт "
    "неделя день етап 阶段 階段 里程碑 周 フェーズ 段階 단계 مرحلة المرحلة चरण",
}
KINDS = {word: kind for kind, known in _NUMBERED.items() for word in known.split()}

_CHECKING = r"validat|validac|validaç|verif|vérif|\btest|\bcheck|prüf|провер|验证|测试|検証|テスト|검증"
_COMMANDS = r"commands|(?<=tion )command|befehle|commandes|comandos|comandi|команды|命令|コマンド|명령"
_DONE = (
    r"done|completed?|finished|resolved|erledigt|fertig|terminée?s?|fait|terminad[oa]s?|completad[oa]s?|hecho"
    r"|concluíd[oa]s?|feito|готово|сделано|выполнено|завершено?|已?完成|完了|済み?|완료"
)
_OPTIONAL = r"optional|optionnel|opcional|facultatif|опционально|необязательно|可选|任意|オプション"
_CHECKLIST = r"check ?list|чек-?лист|[检檢确確][查认認]清[单單]|チェックリスト|체크리스트"
_ROUTINE = rf"^(?:daily|weekly|monthly|quarterly) (?:\w+ )?(?:{_CHECKLIST})$"
_CRITERIA = (
    r"criteri|critér|critèr|kriterien|критери|definition of done|done when|^acceptance$|success metrics"
    r"|验收|成功标准|完成标准|受け?入れ?(?:条件|基準)|完了(?:条件|基準)|成功基準|완료 (?:조건|기준)"
    r"|метрики успеха"
)
_LATER = (
    r"^future\b(?!-)|^later$|^deferred|^someday|out of scope|non-goals|post-mvp|post-completion|^später"
    r"|futur[oa]s?$|fuera de alcance|будущее|^отложен|^未来|^将来"
)
_CONTEXT = (
    r"context|kontext|contexte|contexto|background|hintergrund|overview|überblick|summary|resumen|resumo"
    r"|introduction|goals?|ziele?|objecti\w+|objetivos?|notes?|notizen|notas|risks?|risiken|riesgos"
    r"|references|resources|requirements|architecture|constraints|assumptions|questions|decisions"
    r"|principles|problem|scope|learnings|контекст|обзор|цел[ьи]|заметки|риски"
    r"|背景|概述|概要|目标|目的|风险|备注|メモ|개요|배경"
)
_TODO = (
    r"\b(?:tasks|to[- ]?dos?|backlog|aufgaben|tâches|[àa] faire|tareas|pendientes|tarefas|da fare|zadania"
    r"|задачи)\b|待办|待辦|任务(?:清单|列表)?$|タスク|やること|할 ?일"
)
_WORK = (
    rf"{_TODO}|\b(?:steps|task|^(?:\w+ )?implementation(?: plan| order)?$|changes(?: required| needed)?$"
    r"|^plan$|^fixes$|schritte|umsetzung|änderungen|étapes|pasos|cambios|passos|langkah|шаги|изменения|^план$)\b"
    r"|步骤|步驟|任务|改动|(?:修改|变更|実装|変更)(?:内容|方案|清单)|实[施现]计划|手順|작업"
    r"|구현 단계|변경 사항|^files to (?:modify|change)$|^修改文件$"
)
# The word ends the name, or stands before a colon: "Todo app" is no list.
TODO_LIST = re.compile(rf"(?i)(?:{_TODO})(?: ?list|事项|清单|列表|リスト)?\W*(?:[:：]|\.md$|$)")
# The first pattern that is found in a heading gives its role.
_ROLES: dict[Role, str] = {
    "commands": rf"^(?:{_CHECKING})\w* ?(?:{_COMMANDS})$|^(?:{_COMMANDS}) (?:\w\w )?(?:{_CHECKING})\w*$",
    "criteria": f"{_CRITERIA}|{_ROUTINE}",
    "later": _LATER,
    "tests": rf"^(?:\S+ )?(?:{_CHECKING})\S*(?: (?:plan|checklist|steps|strategy))?$",
    "done": rf"^(?:{_DONE})(?: tasks| items| work| features|内容|事项)?$",
    "optional": rf"^(?:{_OPTIONAL})",
    "context": rf"^(?:\S+ )?(?:{_CONTEXT})$|^(?:option|alternative|opci[oó]n|вариант|选项|方案) ?[a-d]\b",
    "work": _WORK,
}
_ROLE_PATTERNS = {role: re.compile(pattern) for role, pattern in _ROLES.items()}
_BRACKETED = re.compile(r"[(（\[]([^()（）\[\]]*)[)）\]]")

SAYS_DONE = re.compile(
    rf"(?i)(?:^|: )\W{{0,3}}[✅✔✓☑]|[✅✔✓☑]\W{{0,9}}(?:$|\d|{_DONE})|^[\d. ]*+~~.+~~(?:$| [—–-])"
    rf"|[(\[（—–:-] ?\*{{0,2}}(?:{_DONE})\*{{0,2}}(?:[)\]）]|$| - )"
)
# Found anywhere in a heading these prove nothing alone: "Phase 2: Search criteria" is work.
MAY_BE_CRITERIA = re.compile(rf"(?i){_CRITERIA}|{_CHECKLIST}")
MENTIONS_WORK = re.compile(rf"(?i){_WORK}")
STATUS_DONE = re.compile(rf"(?im)^\W{{0,6}}(?:status|estado|statut|статус|状态|状態)\W{{1,9}}(?:{_DONE})\b")
SAYS_OPTIONAL = re.compile(rf"(?i)[(\[（](?:{_OPTIONAL})[)\]）]|^\W{{0,3}}(?:{_OPTIONAL})\**:")
_DEPENDS = (
    "depends(?: on)?|dependenc(?:y|ies)|deps|blocked by|abhängig von|dépend de|depende de|зависит от"
    "|依赖|依存|의존"
)
_AFTER = "after|requires|needs|prerequisites?"
# A dependency opens a line, a sentence or a bracket. An everyday word needs a bracket or colon, and a number.
DEPENDS = re.compile(
    rf"(?im)(?:(?:^|[(（\[,;.|—–-])[ *_]{{0,6}}(?:{_DEPENDS})"
    rf"|(?:[(\[](?:{_AFTER})|\b(?:{_AFTER})\**:)(?=\D{{0,12}}\d))"
    r"[ *_:：]{0,6}+(?=([^\n)）\]|;]{1,300}))"
)
NOTHING = re.compile(r"(?i)(?:none|nothing|keine|aucune?|ningun[ao]|nenhuma?|нет|无|なし|없음)")
AND = re.compile(r"\s?[,&+、，]\s?(?:and )?| (?:and|und|et|y|e|и) ")


def roles(heading: str, *, is_numbered: bool = False) -> frozenset[Role]:
    """What a heading says of its section. "Task 2: Search criteria" is a task, so only its brackets count."""
    text = heading[:200].casefold()
    found = {_role(aside) for aside in _BRACKETED.findall(text)} & {"later", "optional"}
    if not is_numbered:
        found.add(_role(_BRACKETED.sub("", text)))
    return frozenset(role for role in found if role)


def _role(text: str) -> Role | None:
    plain = " ".join(re.findall(r"\w[\w-]*", text))
    return next((role for role, pattern in _ROLE_PATTERNS.items() if pattern.search(plain)), None)
