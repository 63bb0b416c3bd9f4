"""Column name aliases in English, Finnish, Swedish and Arabic."""

import re
import unicodedata

QUESTION = "question query kysymys fråga سؤال السؤال"
PASSAGE = "context passage paragraph konteksti kappale kontext stycke سياق text teksti نص النص"
ANSWER = """answers answer answer_text correct_answer oikea_vastaus vastaus rätt_svar svar
    الإجابة_الصحيحة إجابة الإجابة جواب"""
POSITIVE = "positive pos positiivinen oikea oikea_vastaus positiv rätt rätt_svar الإجابة_الصحيحة"
NEGATIVE = "negative neg negatiivinen väärä väärä_vastaus negativ fel fel_svar الإجابة_الخاطئة"
DIRECTION_MARKS = re.compile("[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")  # invisible
TAGS = "ner_tags ner_tag ner tags tag labels label entity tagi luokka tagg etikett وسم الوسم"
ROLES = {
    "text": """text texts sentence sentences review comment comments feedback tweet content body
        message document utterance
        teksti lause virke palaute kommentti arvostelu viesti sisältö
        mening kommentar omdöme recension innehåll meddelande återkoppling
        نص النص جملة الجملة تعليق التعليق مراجعة""",
    "label": """label labels class sentiment rating stars polarity
        luokka tunne sävy arvosana tähdet
        etikett klass betyg stjärnor
        تصنيف التصنيف فئة الفئة تقييم التقييم""",
    "reference": """reference references ref target tgt gold
        kohde mål viite referenssi malli mallivastaus referens facit مرجع""",
    "hypothesis": """hypothesis hyp translation prediction output candidate
        student käännös opiskelija vastaus översättning svar ترجمة الترجمة""",
    "source": """source src original source_text lähde lähdeteksti alkuteksti källa källtext
        المصدر الأصل النص_الأصلي""",
    "system": "system järjestelmä",
    "id": "id _id idx index qid docid query_id doc_id unnamed: sheet tunniste",
    "score": "score similarity relatedness gold_score pisteet samankaltaisuus poäng likhet درجة",
    "other": """category date name title question answer premise summary article
        highlights anchor tiivistelmä sammanfattning
        query prompt prompts instruction instructions messages kehote ohje instruktion تعليمات
        kategoria nimi etunimi päivä pvm kategori datum namn
        kysymys fråga سؤال السؤال sentence_good tokens token word tag tags sana ord""",
}
_ROLE_BY_NAME = {name: role for role, names in ROLES.items() for name in names.split()}


def normalize_name(name: object) -> str:
    """Case-fold, apply NFC, collapse whitespace and remove direction marks."""
    visible = DIRECTION_MARKS.sub("", str(name))
    return " ".join(unicodedata.normalize("NFC", visible).casefold().split())


def get_column_role(name: object) -> str | None:
    """Return the key of `ROLES` that lists `name`, if any. `sentence1` matches `sentence`."""
    return _ROLE_BY_NAME.get(re.sub(r"[ _]?\d$", "", normalize_name(name)).replace(" ", "_"))
