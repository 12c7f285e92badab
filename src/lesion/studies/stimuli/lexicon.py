"""Word lists for the real skills. They are model-written and model-labelled."""


def _table(text: str) -> dict[str, str]:
    return dict(entry.split(":") for entry in text.split())


LANGUAGES = _table("""
    France:French Germany:German Italy:Italian Spain:Spanish Russia:Russian Japan:Japanese
    China:Chinese Greece:Greek Poland:Polish Portugal:Portuguese Brazil:Portuguese Mexico:Spanish
    Sweden:Swedish Norway:Norwegian Denmark:Danish Finland:Finnish Hungary:Hungarian Turkey:Turkish
    Korea:Korean Vietnam:Vietnamese Thailand:Thai Egypt:Arabic Iran:Persian Israel:Hebrew
    India:Hindi Austria:German Holland:Dutch Romania:Romanian Bulgaria:Bulgarian Ukraine:Ukrainian
    Serbia:Serbian Croatia:Croatian Indonesia:Indonesian Argentina:Spanish Chile:Spanish
    Peru:Spanish Cuba:Spanish Colombia:Spanish Iraq:Arabic Syria:Arabic Libya:Arabic Jordan:Arabic
    Yemen:Arabic England:English Australia:English Taiwan:Chinese Iceland:Icelandic
    Armenia:Armenian Albania:Albanian Georgia:Georgian Wales:Welsh Tibet:Tibetan Somalia:Somali
    Malaysia:Malay Quebec:French Venezuela:Spanish Lebanon:Arabic Kuwait:Arabic Ecuador:Spanish
    America:English
""")

# None of these cities is its country's capital.
COUNTRIES = _table("""
    Munich:Germany Hamburg:Germany Frankfurt:Germany Cologne:Germany Dresden:Germany Lyon:France
    Marseille:France Bordeaux:France Cannes:France Milan:Italy Naples:Italy Venice:Italy
    Florence:Italy Turin:Italy Barcelona:Spain Valencia:Spain Seville:Spain Osaka:Japan Kyoto:Japan
    Hiroshima:Japan Nagasaki:Japan Fukushima:Japan Shanghai:China Wuhan:China Shenzhen:China
    Nanjing:China Mumbai:India Chennai:India Bangalore:India Hyderabad:India Sydney:Australia
    Melbourne:Australia Brisbane:Australia Perth:Australia Adelaide:Australia Toronto:Canada
    Montreal:Canada Vancouver:Canada Calgary:Canada Winnipeg:Canada Manchester:England
    Liverpool:England Leeds:England Bristol:England Glasgow:Scotland Aberdeen:Scotland Cork:Ireland
    Galway:Ireland Istanbul:Turkey Karachi:Pakistan Lahore:Pakistan Aleppo:Syria Mosul:Iraq
    Basra:Iraq Zurich:Switzerland Geneva:Switzerland Rio:Brazil Lagos:Nigeria Benghazi:Libya
    Krakow:Poland Porto:Portugal Antwerp:Belgium Salzburg:Austria Gothenburg:Sweden Bergen:Norway
    Haifa:Israel Odessa:Ukraine Donetsk:Ukraine Sochi:Russia Tijuana:Mexico Busan:Korea
    Kandahar:Afghanistan
""")

PARTICIPLES = _table("""
    walk:walking talk:talking read:reading sing:singing play:playing work:working cook:cooking
    swim:swimming run:running write:writing dance:dancing drive:driving sleep:sleeping eat:eating
    drink:drinking fight:fighting paint:painting draw:drawing climb:climbing jump:jumping
    laugh:laughing cry:crying fly:flying hunt:hunting fish:fishing shop:shopping study:studying
    teach:teaching learn:learning listen:listening watch:watching wait:waiting travel:traveling
    pray:praying smoke:smoking speak:speaking think:thinking win:winning lose:losing help:helping
    clean:cleaning build:building ride:riding hide:hiding move:moving grow:growing vote:voting
    sit:sitting stand:standing leave:leaving shout:shouting smile:smiling argue:arguing
    dream:dreaming search:searching sail:sailing bake:baking dig:digging count:counting
    share:sharing pay:paying sell:selling race:racing rest:resting
""")

COMPARATIVES = _table("""
    big:bigger small:smaller fast:faster slow:slower old:older young:younger tall:taller
    short:shorter long:longer high:higher low:lower strong:stronger weak:weaker rich:richer
    poor:poorer hot:hotter cold:colder warm:warmer cool:cooler dark:darker bright:brighter
    heavy:heavier light:lighter hard:harder soft:softer easy:easier happy:happier cheap:cheaper
    deep:deeper wide:wider narrow:narrower thick:thicker thin:thinner loud:louder quiet:quieter
    safe:safer smart:smarter clean:cleaner clear:clearer close:closer large:larger new:newer
    nice:nicer quick:quicker sharp:sharper simple:simpler smooth:smoother tight:tighter
    tough:tougher good:better bad:worse broad:broader fine:finer great:greater healthy:healthier
    early:earlier late:later strange:stranger harsh:harsher strict:stricter sweet:sweeter
    wise:wiser busy:busier pretty:prettier
""")

# Both words of each have a comparative above.
GRADED_OPPOSITES = _table("""
    big:small fast:slow old:young long:short high:low strong:weak rich:poor hot:cold warm:cool
    dark:light hard:soft wide:narrow thick:thin loud:quiet good:bad early:late
""")
OTHER_OPPOSITES = _table("""
    happy:sad clean:dirty wet:dry open:closed full:empty true:false right:wrong black:white
    cheap:expensive deep:shallow safe:dangerous simple:complex smooth:rough tight:loose near:far
    public:private positive:negative male:female alive:dead inside:outside up:down north:south
    legal:illegal direct:indirect internal:external active:passive local:global urban:rural
""")

# A noun for a man and one for a woman, each with its plural.
COUPLES = [
    (tuple(man.split("/")), tuple(woman.split("/")))
    for man, woman in _table("""
        king/kings:queen/queens man/men:woman/women boy/boys:girl/girls dad/dads:mom/moms
        father/fathers:mother/mothers brother/brothers:sister/sisters guy/guys:lady/ladies
        son/sons:daughter/daughters husband/husbands:wife/wives uncle/uncles:aunt/aunts
        prince/princes:princess/princesses actor/actors:actress/actresses monk/monks:nun/nuns
        boyfriend/boyfriends:girlfriend/girlfriends nephew/nephews:niece/nieces
    """).items()
]

MEN = """
    John James Robert Michael William David Richard Joseph Thomas Charles Daniel Matthew Mark Paul
    Steven Andrew Kevin Brian George Edward Jason Peter Eric Frank Henry Jack Adam Carl Roger Bruce
    Tom Bob Bill Mike Steve Jim Joe Tim Dave Fred Harry Jeff Greg Scott Simon Martin Patrick Arthur
    Albert Walter Ralph Philip Luke Ben Nick Tony Gary Larry Alan Keith
""".split()
WOMEN = """
    Mary Patricia Jennifer Linda Elizabeth Barbara Susan Jessica Sarah Karen Nancy Lisa Betty Helen
    Sandra Donna Carol Ruth Sharon Laura Emily Anna Rebecca Alice Julia Emma Rachel Maria Diana Jane
    Kate Amy Anne Lucy Sara Claire Michelle Margaret Catherine Hannah Amanda Nicole Melissa Angela
    Marie Martha Sophie Lauren Christine Janet Julie Annie Ellen Sally Joan Molly Caroline Louise
    Katie Wendy
""".split()
SURNAMES = """
    Smith Jones Brown Miller Davis Wilson Moore Taylor Anderson Jackson White Harris Thompson Garcia
    Robinson Clark Lewis Walker Hall Allen Young King Wright Hill Green Adams Baker Nelson Carter
    Mitchell Roberts Turner Phillips Campbell Parker Evans Edwards Collins Stewart Morris Rogers
    Reed Cook Morgan Bell Murphy Bailey Cooper Cox Ward Gray Watson Brooks Price Bennett Wood Ross
    Perry Powell Hughes Foster Butler Fisher Ellis
""".split()

# Each is in its own order.
SERIES = tuple(
    series.split()
    for series in (
        """January February March April May June July August September October November December
        January February""",
        "Monday Tuesday Wednesday Thursday Friday Saturday Sunday Monday Tuesday",
        """one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
        sixteen seventeen eighteen nineteen twenty""",
        "first second third fourth fifth sixth seventh eighth ninth tenth",
        "A B C D E F G H I J K L M N O P Q R S T U V W X Y Z",
    )
)
