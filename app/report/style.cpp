#include "report/parts.hpp"

namespace tftune::app::report {

// An element's colour is its --c, which a verdict's or a series' class sets. The series' colours stay apart for the
// common kinds of colour blindness.
std::string_view style_sheet() {
  return R"(
:root {
  color-scheme: light dark;
  --page: #f5f6f8; --card: #fff; --ink: #1b2230; --soft: #5d6778; --rule: #e3e6ec; --axis: #aab2c0;
  --good: #147a48; --bad: #c4302b; --unsure: #96620a; --faster: 45 130 235; --slower: 240 125 40;
  --s0: #2468d4; --s1: #d9640f; --s2: #0f9478; --s3: #b04bb8; --s4: #a88500; --s5: #2a9fc9; --s6: #cf3d66; --s7: #6b7280;
  --c: var(--soft);
}
@media screen and (prefers-color-scheme: dark) {
  :root {
    --page: #10131a; --card: #191e28; --ink: #e6e9f0; --soft: #9aa4b6; --rule: #2a3140; --axis: #566076;
    --good: #4cc98a; --bad: #ff7b72; --unsure: #e5b04a; --faster: 50 125 230; --slower: 180 88 28;
    --s0: #6aa6ff; --s1: #ffa257; --s2: #3fd0ae; --s3: #dd8ce3; --s4: #e3c94f; --s5: #7fd6f5; --s6: #ff7fa3; --s7: #aab1bf;
  }
}
.s0, .gain { --c: var(--s0) } .s1 { --c: var(--s1) } .s2 { --c: var(--s2) } .s3 { --c: var(--s3) }
.s4 { --c: var(--s4) } .s5 { --c: var(--s5) } .s6 { --c: var(--s6) } .s7 { --c: var(--s7) }
.good { --c: var(--good) } .bad { --c: var(--bad) } .unsure { --c: var(--unsure) }

* { box-sizing: border-box; margin: 0; padding: 0; min-width: 0 }
body {
  max-width: 1120px; margin: auto; padding: 40px 24px; background: var(--page); color: var(--ink);
  font: 15px/1.45 system-ui, sans-serif; font-variant-numeric: tabular-nums; overflow-wrap: anywhere;
}
h1 { font-size: 30px; letter-spacing: -.02em; line-height: 1.2 }
h2 { font-size: 21px; letter-spacing: -.01em; margin: 40px 0 10px }
h3 { font-size: 17px; margin: 32px 0 2px; scroll-margin: 16px }
h4 { font-size: 15px; margin-bottom: 10px }
h4 span, figcaption span { margin-left: 8px; font-size: 13px; font-weight: 400 }
header p, footer, small, dt, th, h4 span, figcaption span, .lead, .note, .legend, .x-title, .tile span { color: var(--soft) }
small { display: block; font-size: 12px; font-weight: 400 }
code { font: 11.5px ui-monospace, monospace }
a { color: var(--s0); text-decoration: none }
a:hover { text-decoration: underline }
ul { list-style: none }
nav { display: flex; flex-wrap: wrap; gap: 4px 20px; margin: -4px 0 14px; font-size: 14px }
footer { margin-top: 40px; font-size: 13px }
details { border-bottom: 1px solid var(--rule); padding: 10px 0 }
summary { cursor: pointer }
.card details { border: 0; padding: 10px 0 0 }
.card summary { padding-bottom: 4px; color: var(--soft); font-size: 13px }
summary h2 { display: inline; font-size: 17px }
summary + div { margin-top: 14px; scroll-margin: 56px }
.lead { font-size: 14px; margin-bottom: 12px }
.note { font-size: 13px; margin-top: 10px }
.card, .tile { background: var(--card); border: 1px solid var(--rule); border-radius: 10px; padding: 16px 18px }
.card + .card { margin-top: 12px }

.tiles { display: grid; grid-template-columns: repeat(auto-fit, minmax(150px, 1fr)); gap: 12px; margin-bottom: 12px }
.tile b { display: block; font-size: 28px; letter-spacing: -.02em; line-height: 1.25 }
.tile span { display: block; font-size: 13px }
.card .tile { background: var(--page); border: 0; padding: 8px 14px }
.card .tile b { font-size: 20px }
.facts { display: flex; flex-wrap: wrap; gap: 14px 36px }
.facts + .facts { margin-top: 14px; padding-top: 14px; border-top: 1px solid var(--rule) }
.facts dt { font-size: 12px }
.facts dd { font-weight: 600 }

.verdict { display: flex; flex-wrap: wrap; align-items: baseline; gap: 0 16px }
.verdict b { color: var(--c); font-size: 28px; letter-spacing: -.02em; text-transform: capitalize }
.sides { display: grid; align-items: baseline; grid-template-columns: max-content 1fr; gap: 0 12px; margin: 4px 0 14px; font-size: 13px }
.badge { color: var(--c); border: 1px solid; border-radius: 10px; padding: 1px 9px; font-size: 12px; font-weight: 600 }

svg { display: block; width: 100%; height: 100%; overflow: visible }
svg text { fill: var(--soft); font-size: 11.5px; font-weight: 400; text-anchor: middle }
svg .before { text-anchor: end } svg .after { text-anchor: start }
line { stroke: var(--c) }
line.grid { stroke: var(--rule) } line.axis { stroke: var(--axis) }
line.edge { stroke: var(--axis); stroke-dasharray: 3 3 }
line.threshold { stroke: var(--bad); stroke-dasharray: 3 3; opacity: .7 }
line.curve, line.interval { stroke-width: 2; stroke-linecap: round }
line.curve, line.link { opacity: .55 }
line.limit { stroke-width: 2; opacity: .45 }
line.roof { stroke: var(--ink); stroke-width: 1.5; opacity: .75 }
line.dashed { stroke-dasharray: 7 4 } line.dotted { stroke-dasharray: 2 3 }
path { fill: none; stroke: var(--c); stroke-width: 2 }
rect { fill: var(--c); opacity: .16 }
circle.dot { fill: var(--c) }
circle.ring { fill: var(--card); stroke: var(--c); stroke-width: 1.5 }
.plot circle:hover { stroke: var(--ink); stroke-width: 2.5 }

.figures { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)); gap: 12px }
.figures .card { margin: 0 }
.plot { height: 270px; padding: 26px 10px 24px 40px }
.tall .plot { height: 380px; padding-top: 14px }
.x-title { padding-left: 30px; font-size: 12px; text-align: center }
.legend { display: flex; flex-wrap: wrap; gap: 2px 16px; margin-top: 10px; font-size: 12.5px }
.legend i { display: inline-block; margin-right: 6px; vertical-align: middle }
.legend .dot, .legend .ring { width: 9px; height: 9px; border: 1.5px solid var(--c); border-radius: 50% }
.legend .dot { background: var(--c) }
.legend .roof { width: 22px; border-top: 2px solid var(--ink); opacity: .75 }
.legend .limit { width: 14px; border-top: 2px solid; opacity: .6 }
.legend .dashed { border-top-style: dashed } .legend .dotted { border-top-style: dotted } .legend .none { display: none }

.intervals { width: 100%; border-collapse: collapse; table-layout: fixed; font-size: 14px }
.intervals th { font-size: 12px; font-weight: 500 }
.intervals th, .intervals td { padding: 5px 0; text-align: right }
.intervals tbody tr { border-top: 1px solid var(--rule); break-inside: avoid }
.intervals .name { padding-right: 20px; text-align: left }
.intervals .bar { position: relative; width: 26% }
.intervals .bar svg { position: absolute; inset: 0 }
.intervals .figure { width: 124px } .intervals .times { width: 164px } .intervals .end { width: 146px }
.intervals .figure b { color: var(--c) }
.intervals tbody .function { border: 0; color: var(--soft); font-size: 12px }
.intervals .function td { padding-top: 0 }
.intervals .function .name { padding-left: 16px }
.function code { color: var(--ink) }
.meter { display: block; width: 112px; height: 5px; margin: 5px 0 2px auto; border-radius: 3px; background: var(--rule) }
.meter i { display: block; height: 100%; border-radius: 3px; background: var(--c) }

.heat { display: grid; grid-template-columns: fit-content(130px) 1fr; gap: 3px 14px; font-size: 12px }
.heat dt { padding-top: 11px; font-size: 13px; text-align: right }
.heat ul { display: flex; flex-wrap: wrap; gap: 3px }
.heat li { position: relative; min-width: 64px; padding: 4px 9px; border-radius: 5px; line-height: 1.35; text-align: center }
.heat li b { display: block; font-weight: 600 }
.heat .several { margin-top: 8px }
.heat .several b { display: inline; margin-right: 8px; font-weight: 400 }
.heat dt.several { padding-top: 3px }
.heat .faster { background: rgb(var(--faster) / calc(.04 + .76 * var(--heat))) }
.heat .slower { background: rgb(var(--slower) / calc(.04 + .76 * var(--heat))) }
.heat .chosen { box-shadow: inset 0 0 0 2px var(--ink) }
.heat .failed { color: var(--bad); background: repeating-linear-gradient(135deg, var(--rule) 0 2px, transparent 2px 6px) }
.heat .default::after { content: ""; position: absolute; top: 5px; right: 5px; width: 4px; height: 4px; border-radius: 50%; background: var(--ink) }

@media (max-width: 820px) {
  body { padding: 24px 12px }
  h1 { font-size: 25px }
  h4 span { display: block; margin: 0 }
  .card, .tile { padding: 12px }
  .tile b { font-size: 24px }
  .facts { display: grid; grid-template-columns: repeat(auto-fill, minmax(130px, 1fr)); gap: 12px }
  .plot { height: 230px; padding-left: 32px } .tall .plot { height: 300px }
  .intervals, .intervals thead, .intervals tbody { display: block }
  .intervals tr { display: grid; grid-template-columns: 1fr 124px; align-items: center; padding: 6px 0 }
  .intervals tr > * { width: auto !important; padding: 0 !important }
  .intervals .name { grid-column: 1 / -1 }
  .intervals .bar { height: 30px; margin: 0 8px }
  .intervals .times { color: var(--soft); font-size: 12px; text-align: left }
  .intervals .bar:has(.bare), .intervals .figure:empty { display: none }
  .intervals thead tr { padding: 0 }
  .intervals .function { padding: 0 0 6px 16px }
  .function .figure { text-align: left } .intervals .function .times { text-align: right } .function .end { display: none }
  .intervals thead :is(.name, .times, .end) { display: none }
  .heat { display: block }
  .heat dt { padding: 8px 0 2px; text-align: left }
  .heat li { min-width: 58px }
  .heat dd.several { margin: 0 }
}
@media print {
  :root { --page: #fff; print-color-adjust: exact }
  nav { display: none }
  figure, .heat { break-inside: avoid }
}
)";
}

}  // namespace tftune::app::report
